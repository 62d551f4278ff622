#include "cli/command_line.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <sstream>
#include <string>

#include "cli/flags.hpp"
#include "cli/request_defaults.hpp"
#include "cli/streams.hpp"
#include "cli/usage.hpp"
#include "moraine/model/summary.hpp"
#include "moraine/os/process.hpp"
#include "moraine/os/signals.hpp"
#include "moraine/os/terminal.hpp"
#include "options/console.hpp"
#include "options/text_file.hpp"
#include "strata/config.hpp"

namespace moraine::server {
namespace {

using detail::os::environment_variable;

constexpr int usage_status = 2;
constexpr const char* key_variable = "MORAINE_API_KEY";

/// A key that has been commented out must not let anyone in.
std::string without_comments(const std::string& text) {
  std::istringstream lines(text);
  std::string kept;
  for (std::string line; std::getline(lines, line);) {
    if (line.find_first_not_of(" \t") != line.find('#')) kept += line + '\n';
  }
  return kept;
}

/// A restarted server has its predecessor's keys in the environment, since their file may have been a pipe.
std::vector<std::string> read_keys(const serve_sources& sources, bool restarted) {
  for (const char* name : {key_variable, "LLAMA_API_KEY"}) {
    const auto inherited = environment_variable(name);
    if (inherited && (restarted || !(sources.key || sources.key_file))) return parse_keys(*inherited, name);
  }
  std::vector<std::string> keys;
  if (const auto& file = sources.key_file)
    keys = parse_keys(without_comments(read_text_file(*file, "API keys")), file->string());
  if (sources.key) std::ranges::move(parse_keys(*sources.key, "--api-key"), std::back_inserter(keys));
  return keys;
}

/// Before any thread has started.
void bequeath_keys(const std::vector<std::string>& keys) {
  std::string list;
  for (const std::string& key : keys) list += key + ',';
  if (!keys.empty()) detail::os::set_environment_variable(key_variable, list);
}

void apply_config(given_flags& given, std::ostream& notes) {
  strata_source source{.file = *given.sources.config, .given = given.names, .drives = detail::os::windows_drives()};
  if (given.llama.repository) source.given.insert("--model");
  for (const char* name : strata_variables) {
    if (auto value = environment_variable(name)) source.environment[name] = *std::move(value);
  }
  for (const std::string& line : apply_strata_config(source, given.model, given.serving)) notes << line << '\n';
}

/// On top of the config's.
void settle_request_defaults(given_flags& given) try {
  boost::json::object& defaults = given.serving.request_defaults;
  for (const auto& [name, value] : given.llama.request_defaults) {
    value.is_null() ? static_cast<void>(defaults.erase(name)) : static_cast<void>(defaults[name] = value);
  }
  read_answer_format(fields(boost::json::value(defaults)));
  given.timing.drawing = chat_request(defaults).sampling;
  given.chatting.request_defaults = defaults;
} catch (const bad_request& mistake) {
  refuse_as_typed(given, mistake.what());
}

void check_cards(const other_pc& pc, std::size_t sizes) {
  const std::size_t names = pc.cards.size();
  if (sizes == 0 ? std::ranges::count(pc.cards, "", &card::name) > 0 : names > 1 && names != sizes)
    throw usage_error("--arch", "expected --vram with a size for each card that it names");
}

/// Settles what depends on several flags, or on the config as well.
void settle_wishes(given_flags& given) {
  model_settings& model = given.model;
  if (given.names.contains("--prefix-disk") && !model.engine.prefix_folder) {
    throw usage_error("--prefix-disk", "expected --prefix-dir with it");
  }
  if (model.profile.given == "none") model.profile = {.off = true};

  wishes& wanted = model.engine.wishes;
  if (model.engine.draft_head == "none") wanted.drafts = false;
  if (model.engine.mmproj == "none") wanted.pictures = false;
  if (wanted.context == 0) wanted.context.reset();
  if (wanted.context && given.llama.shares_context) wanted.context = std::max(*wanted.context / wanted.sequences, 1);
  const std::size_t sizes = wanted.vram.size();
  if (wanted.devices.empty() && sizes > 1) {
    for (std::size_t device = 0; device < sizes; ++device) wanted.devices.push_back(static_cast<int>(device));
  }
  if (const std::size_t devices = wanted.devices.size(); devices > 0) {
    detail::os::number_gpus_by_bus();
    if (sizes > 0 && sizes != devices) {
      throw usage_error("--vram", detail::message("expected one size for each device, so ", devices, ", not ", sizes));
    }
  }
  check_cards(given.planning.pc, sizes);
}

/// Without a model of its own, the server begins with the first of its folder, or else of those that were pulled. It
/// then loads nothing until it is asked.
void settle_models_folder(given_flags& given) {
  const auto& folder = given.serving.models_folder;
  if (!folder && given.command != "serve") return;
  if (std::error_code absent; folder && !is_directory(*folder, absent))
    throw error(folder->string() + ": no such folder of models");
  if (given.llama.repository || !given.model.engine.model.empty()) return;
  const std::vector<known_model> found = folder ? hub::models_of(*folder) : hub::pulled_models();
  if (found.empty() && !folder) return;
  if (found.empty()) throw error(folder->string() + ": has no GGUF model, and there is no --model");
  for (const std::string flag : {"--alias", "--chat-template", "--yarn", "--layer-split", "--kv-resident"}) {
    if (given.names.contains(flag)) refuse_as_typed(given, flag + ": is for one model; name that with --model");
  }
  given.model.engine.model = found.front().file;
  given.model.engine.start_unloaded = true;
  given.serving.model_id = found.front().id;
}

/// Last, since it may take a download.
void find_model(given_flags& given) {
  const translated_line& llama = given.llama;
  std::filesystem::path& model = given.model.engine.model;
  if (llama.repository && !model.empty()) throw usage_error("-hf", "expected no other model with it");
  if (!llama.repository && model.empty() && given.command == "check") return;
  if (!llama.repository && model.empty()) throw usage_error("--model is required");
  if (llama.repository) model = *llama.repository;
  if (llama.token) detail::os::set_environment_variable("HF_TOKEN", *llama.token);

  given.planning.remote = given.command == "plan" && !llama.offline && hub::needs_pull(model);
  if (given.planning.remote) return;
  const bool may_pull = (llama.repository || given.command == "run") && !llama.offline;
  const hub::pull_options pulling{
      .name = model.string(), .yes = given.pulling.yes || llama.repository, .usual_quant = true};
  model = may_pull ? hub::resolve_or_pull(pulling) : hub::resolve_model(model);
  if (!llama.trained_context) return;
  if (const int trained = check_model(gguf::model(model)).trained_context; trained != llama.trained_context) {
    throw usage_error("--yarn-orig-ctx", detail::message("Moraine stretches the model's own context, ", trained));
  }
}

/// llama.cpp's `-c` is the most that a slot may have, where our `--context` is a demand.
void cap_llama_context(given_flags& given, std::ostream& notes) {
  wishes& wanted = given.model.engine.wishes;
  const std::filesystem::path& model = given.model.engine.model;
  const bool is_llamas = wanted.context && given.llama.typed_as.contains("--context");
  if (!is_llamas || wanted.yarn_factor || model.empty() || given.planning.remote) return;
  const int trained = check_model(gguf::model(model)).trained_context;
  if (*wanted.context <= trained) return;
  print_note(notes, detail::message("the context is the model's own, ", trained, " tokens; --yarn stretches it"));
  wanted.context = trained;
}

void run_model_command(given_flags& given, const std::vector<std::string>& arguments) {
  const bool serves = given.command == "serve";
  std::ostream& notes = serves ? std::cout : std::cerr;
  for (const std::string& text : given.llama.notes) print_note(notes, text);
  if (serves && !given.serving.keyless) given.serving.access.keys = read_keys(given.sources, !given.restarts.empty());
  if (given.sources.config) apply_config(given, notes);
  if (serves) bequeath_keys(given.serving.access.keys);
  given.serving.offered = given.llama.offered;
  settle_request_defaults(given);
  settle_wishes(given);
  settle_models_folder(given);
  find_model(given);
  cap_llama_context(given, notes);

  if (serves) return serve(given.model, given.serving, {detail::os::own_program(), arguments, given.restarts});
  if (given.command == "plan") return show_plan(given.model, given.planning);
  if (given.command == "check") return check(given.model, given.checking);
  if (given.command == "bench") return bench(given.model, given.timing);
  if (given.command == "perplexity") return perplexity(given.model, given.judging);
  if (given.command == "logits") return write_logits(given.model, given.scoring);
  chat(given.model, given.chatting);
}

void run_command(std::vector<std::string> arguments, const engine_options& defaults) {
  using detail::os::is_terminal, detail::os::stream;
  given_flags given{.model = {.engine = defaults}};
  if (arguments.size() == 1 && is_terminal(stream::input) && is_terminal(stream::output)) {
    std::ranges::move(first_run(), std::back_inserter(arguments));
    if (arguments.size() == 1) return;
    given.serving.opens_page = true;
  }
  if (!read_flags({arguments.begin() + (arguments.empty() ? 0 : 1), arguments.end()}, given)) return check_output();
  if (given.command == "convert") {
    convert(given.converting);
  } else if (given.command == "pull") {
    hub::pull(given.pulling);
  } else if (given.command == "models") {
    check_cards(given.listing.pc, given.listing.wanted.vram.size());
    hub::list_models(given.listing);
  } else if (given.command == "list") {
    hub::list_pulled();
  } else if (given.command == "rm") {
    hub::remove_models(given.removing);
  } else {
    run_model_command(given, arguments);
  }
  drain_log();
  if (given.command != "serve") check_output();
}

/// A window that was opened for the program would close with it, and take the message along.
void await_reader() {
  if (!detail::os::owns_terminal()) return;
  std::cerr << "Press Enter to close this window.\n";
  detail::os::read_input();
}

}  // namespace

int run_program(int argc, char** argv, const engine_options& defaults) {
  open_streams();
  const auto give_up = [&](int status, const std::string& reason) {
    drain_log();
    std::cerr << "moraine: " + boost::replace_all_copy(reason, "\n", " ") + '\n';
    if (argc == 1 && status != detail::os::interrupted_status) await_reader();
    return status;
  };
  try {
    run_command({argv, argv + argc}, defaults);
    return 0;
  } catch (const usage_error& mistake) {
    return give_up(usage_status, mistake.what() + std::string(" (see --help)"));
  } catch (const interrupted& stop) {
    return give_up(detail::os::interrupted_status, stop.what());
  } catch (const device_lost& fault) {
    std::_Exit(give_up(1, fault.what()));  // CUDA's own clean-up could wait for the GPU.
  } catch (const std::exception& failure) {
    return give_up(1, failure.what());
  }
}

}  // namespace moraine::server
