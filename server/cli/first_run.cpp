// `moraine` alone: from a PC with nothing on it to the command line that serves a model.
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <iostream>

#include "cli/commands.hpp"
#include "hub/commands.hpp"
#include "moraine/check/check.hpp"
#include "options/version.hpp"

namespace moraine::server {
namespace {

/// Nothing at the end of the input.
std::optional<std::string> answer_to(const std::string& question) {
  std::cout << question + ' ' << std::flush;
  std::string line;
  if (std::getline(std::cin, line)) return boost::trim_copy(line);
  std::cout << '\n';
  return std::nullopt;
}

bool says(const std::string& answer, std::string_view word) {
  return boost::istarts_with(word, answer) && !answer.empty();
}

/// Returns the name of the model that is here afterwards.
std::optional<std::string> offer_download(const hub::suggestion& found) {
  std::cout << found.overview + '\n';
  if (!found.name) throw does_not_fit("no model of the catalogue fits this PC's free memory and disk");
  std::cout << std::format("{} suits this PC. Its licence: {}.\nIt would be kept in {}.\n", *found.name, found.licence,
                           found.folder.string());
  for (;;) {
    const auto answer = answer_to(std::format("Download it ({})? [y/N, or another model's name]", found.size));
    if (!answer || answer->empty() || says(*answer, "no")) return std::nullopt;
    const bool agreed = says(*answer, "yes");
    if (!agreed && !hub::is_model_name(*answer)) continue;
    // The pull asks about any other large download itself.
    const hub::pull_options pulling{.name = agreed ? *found.name : *answer, .yes = agreed, .usual_quant = true};
    return hub::resolve_or_pull(pulling).string();
  }
}

}  // namespace

std::vector<std::string> first_run() {
  std::cout << std::format("Moraine {}. `moraine --help` lists its commands.\n", version);
  const std::optional<std::string> trouble = gpu_trouble();
  if (trouble) std::cout << "warning: " + *trouble + '\n';
  const hub::suggestion found = hub::suggest(trouble ? wishes{.devices = {cpu_device}} : wishes{});
  if (trouble && !found.is_here) {
    const auto answer = answer_to("Use the CPU for now, which is much slower? [Y/n]");
    if (!answer || !(answer->empty() || says(*answer, "yes"))) return {};
  }
  const std::optional<std::string> model = found.is_here ? found.name : offer_download(found);
  if (!model) {
    std::cout << "Nothing was downloaded.\n";
    return {};
  }
  std::cout << "Serving " + *model + ". Ctrl-C ends it.\n";
  std::vector<std::string> words{"serve", "--model", *model};
  if (trouble) words.insert(words.end(), {"--device", "cpu"});
  return words;
}

}  // namespace moraine::server
