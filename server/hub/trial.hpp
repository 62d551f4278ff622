// Finds out from their headers whether files will be of use, before their weights are downloaded.
#pragma once

#include <cstring>
#include <deque>

#include "hub/download.hpp"
#include "moraine/convert/convert.hpp"
#include "moraine/engine/runner/runner.hpp"
#include "moraine/gguf/model.hpp"

namespace moraine::server::hub {

/// Stand-ins with the files' real starts, and holes for the rest. They exist only during `use`.
class hollow_files {
 public:
  explicit hollow_files(fs::path folder) : folder_(std::move(folder)) {}
  hollow_files(const hollow_files&) = delete;
  hollow_files& operator=(const hollow_files&) = delete;
  ~hollow_files() {
    std::error_code ignored;
    remove_all(folder_, ignored);
  }

  void add(download& each, std::uint64_t real_bytes) {
    if (sizes_.empty()) {
      remove_all(folder_);
      create_directory(folder_);
    }
    const std::string start = each.peek(real_bytes);
    detail::os::growing_file(folder_ / (each.file().name + ".partial")).append(std::as_bytes(std::span(start)));
    sizes_.emplace_back(folder_ / each.file().name, each.file().size);
  }

  /// Where `check` throws `unsupported`, the message gets `verdict` in front and loses this folder's name.
  void use(const std::string& verdict, const std::function<void(const fs::path&)>& check) const {
    for (const auto& [path, size] : sizes_) {
      fs::rename(path.string() + ".partial", path);
      resize_file(path, size);
    }
    try {
      check(folder_);
    } catch (const unsupported& refusal) {
      std::string cause = boost::replace_all_copy(std::string(refusal.what()), folder_.string() + '/', "");
      boost::replace_all(cause, folder_.string() + ": ", "");
      throw unsupported(verdict + cause);
    }
  }

 private:
  fs::path folder_;
  std::vector<std::pair<fs::path, std::uint64_t>> sizes_;
};

/// Runs the converter up to its first weights. The files other than safetensors must have been finished.
inline void try_converting(std::deque<download>& files, format_id type, const fs::path& work,
                           const std::string& verdict) {
  hollow_files hollow(work / "trial");
  for (download& each : files) {
    std::uint64_t real_bytes = each.file().size;
    if (each.file().name.ends_with(".safetensors")) {
      std::uint64_t header = 0;
      const std::string start = each.peek(sizeof header);
      std::memcpy(&header, start.data(), start.size());
      real_bytes = sizeof header + (header <= client::most_text_bytes ? header : 0);
    }
    hollow.add(each, real_bytes);
  }
  struct reached_weights {};
  const auto convert = [&](const fs::path& folder) {
    try {
      detail::convert_checkpoint(folder, folder / "out", type, [](double /*share*/) { throw reached_weights{}; });
    } catch (const reached_weights&) {
      return;
    } catch (const damaged_file& fault) {
      throw unsupported(fault.what());
    }
  };
  hollow.use(verdict, convert);
}

/// Refuses an architecture or a format that Moraine lacks.
inline void try_loading(std::deque<download>& shards, const fs::path& work, const std::string& verdict) {
  constexpr std::uint64_t header_bytes = 16 * detail::mib;  // Flash-Next's takes 11 MB.
  hollow_files hollow(work / "trial");
  for (download& each : shards) hollow.add(each, &each == &shards.front() ? header_bytes : detail::mib);
  hollow.use(verdict, [&](const fs::path& folder) {
    try {
      detail::check_model(gguf::model(folder / shards.front().file().name));
    } catch (const damaged_file&) {
      return;  // Its header may be longer than what was read.
    }
  });
}

}  // namespace moraine::server::hub
