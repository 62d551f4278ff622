#include "cli/profiles.hpp"

#include <boost/crc.hpp>
#include <format>
#include <unordered_set>

#include "moraine/engine/expert_profile.hpp"
#include "moraine/model/summary.hpp"
#include "moraine/os/process.hpp"
#include "options/console.hpp"

namespace moraine::server {
namespace {

namespace fs = std::filesystem;

profile_shape shape_of(const model_summary& config) { return {config.layers, config.experts}; }

/// Named for the model's contents, so that it survives moving or renaming the file.
std::optional<fs::path> cached_profile(const gguf::model& file, const model_summary& config) {
  const auto folder = detail::os::user_cache_folder();
  if (!folder) return std::nullopt;
  std::string identity = file.meta().get<std::string>("general.name", {});
  for (const gguf::tensor& each : file.tensors()) identity += each.name + std::to_string(each.bytes);
  boost::crc_32_type sum;
  sum.process_bytes(identity.data(), identity.size());
  return *folder / "moraine" / std::format("{}-{:08x}.bin", config.architecture, sum.checksum());
}

std::vector<int> read_if_usable(const fs::path& path, profile_shape shape, std::ostream& notes) {
  try {
    return read_expert_profile(path, shape);
  } catch (const error& failure) {
    print_note(notes, std::string("ignored an expert profile: ") + failure.what());
    return {};
  }
}

bool same_file(const fs::path& one, const std::optional<fs::path>& other) {
  std::error_code absent;
  return other && equivalent(one, *other, absent);
}

/// Throws unless what is there may go: a profile of this shape, or a damaged one. `ours` is a name that Moraine chose.
void check_replaceable(const fs::path& path, profile_shape shape, bool ours) try {
  if (std::error_code absent; exists(path, absent)) read_expert_profile(path, shape);
} catch (const damaged_file&) {
  if (!ours && !is_empty(path) && !is_expert_profile(path)) throw;
}

/// A short run picks few experts, so the earlier ranking goes on behind them.
std::vector<int> merged(std::span<const int> learned, std::span<const int> earlier) {
  std::vector<int> ranking(learned.begin(), learned.end());
  const std::unordered_set<int> ranked(learned.begin(), learned.end());
  std::ranges::copy_if(earlier, std::back_inserter(ranking), [&](int id) { return !ranked.contains(id); });
  return ranking;
}

}  // namespace

engine_options with_given_profile(const model_settings& settings) {
  engine_options options = settings.engine;
  if (const auto& given = settings.profile.given) {
    const auto shape = shape_of(check_model(gguf::model(options.model)));
    options.wishes.expert_ranking = read_expert_profile(*given, shape);
  }
  return options;
}

engine_options with_learning(const model_settings& settings, std::ostream& notes) {
  const profile_options& profile = settings.profile;
  engine_options options = with_given_profile(settings);
  if (profile.off) return options;
  const gguf::model file(options.model);
  const model_summary config = check_model(file);
  if (config.experts == 0) return options;

  const auto shape = shape_of(config);
  const auto learned = profile.learned ? profile.learned : cached_profile(file, config);
  std::vector<int>& ranking = options.wishes.expert_ranking;
  std::error_code absent;
  if (!profile.given && learned && exists(*learned, absent)) ranking = read_if_usable(*learned, shape, notes);
  if (ranking.empty() && profile.initial) ranking = read_if_usable(*profile.initial, shape, notes);

  const std::string unkept = "what the expert cache learns is not kept: ";
  if (!learned) {
    print_note(notes, unkept + "neither XDG_CACHE_HOME nor HOME is set");
  } else if (same_file(*learned, profile.given) || same_file(*learned, profile.initial)) {
    print_note(notes, unkept + learned->string() + " is the profile that was given");
  } else {
    options.on_ranking = [path = *learned, ours = !profile.learned, shape, earlier = ranking, unkept,
                          &notes](std::span<const int> latest) {
      try {
        check_replaceable(path, shape, ours);
        create_directories(absolute(path).parent_path());
        write_expert_profile(path, shape, merged(latest, earlier));
      } catch (const std::exception& failure) {
        print_note(notes, unkept + failure.what());
      }
    };
  }
  return options;
}

}  // namespace moraine::server
