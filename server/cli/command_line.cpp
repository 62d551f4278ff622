#include "cli/command_line.hpp"

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <string>
#include <string_view>

#include "cli/commands.hpp"
#include "cli/profiles.hpp"
#include "hub/commands.hpp"
#include "moraine/os/process.hpp"
#include "options/console.hpp"
#include "options/text_file.hpp"
#include "options/values.hpp"
#include "options/version.hpp"
#include "strata/config.hpp"

namespace moraine::server {

namespace {

constexpr int usage_exit_code = 2;
constexpr int interrupted_exit_code = 128 + SIGINT;
constexpr const char* key_variable = "MORAINE_API_KEY";

/// The flags of `serve` that are not settings yet.
struct serve_sources {
  std::optional<std::filesystem::path> config, key_file;
  std::optional<std::string> key;
};

std::optional<format_id> parse_type(std::string_view text) {
  if (text == "q8_0" || text == "Q8_0") return format_id::q8_0;
  if (text == "bf16" || text == "BF16") return format_id::bf16;
  return std::nullopt;
}

constexpr value_kind<std::string> folder_value{"", "a path", parse_word};
constexpr value_kind<std::string> file_or_none_value{"FILE|none", "a path or none", parse_word};
constexpr value_kind<std::vector<int>> times_value{"", "times", parse_list<int, parse_integer<0>, max_restarts>};
constexpr value_kind<std::string> store_value{"FOLDER", "a path", parse_word};
constexpr value_kind<int> seconds_value{"SECONDS", "seconds, from 1 to 1000000", parse_integer<1, 1'000'000>};
constexpr value_kind<std::string> model_value{"FILE|NAME", "a path or a model's name", parse_word};
constexpr value_kind<std::string> name_value{"", "a model's name", parse_word};
constexpr value_kind<std::vector<std::uint64_t>> cards_value{
    "SIZE[,SIZE]", "0, or a size for each GPU such as 12GiB or 16G,12G", parse_list<std::uint64_t, parse_size<0>>};
constexpr value_kind<format_id> type_value{"q8_0|bf16", "q8_0 or bf16", parse_type};

template <class T>
T value_of(const std::string& flag, const std::string& text, value_kind<T> kind) {
  auto value = kind.parse(text);
  if (!value) throw CLI::ValidationError(flag, "expected " + std::string(kind.expected) + ", not '" + text + "'");
  return *std::move(value);
}

template <class Target, class T>
CLI::Option* add(CLI::App& command, const std::string& flag, Target& target, value_kind<T> kind, const char* help) {
  const auto store = [flag, &target, kind](const CLI::results_t& given) {
    target = static_cast<Target>(value_of(flag, given.front(), kind));
    return true;
  };
  // The last value counts, so that a flag can override one that a script has put before it.
  return command.add_option(flag, store, help)->type_name(kind.name)->take_last();
}

/// Every use of the flag adds to the list.
void add_list(CLI::App& command, const std::string& flag, std::vector<std::string>& target,
              value_kind<std::vector<std::string>> kind, const char* help) {
  const auto store = [flag, &target, kind](const CLI::results_t& given) {
    for (const std::string& each : given) std::ranges::copy(value_of(flag, each, kind), std::back_inserter(target));
    return true;
  };
  command.add_option(flag, store, help)->type_name(kind.name)->take_all();
}

CLI::App& add_model_command(CLI::App& program, const char* name, const char* help, model_settings& settings) {
  CLI::App& command = *program.add_subcommand(name, help);
  engine_options& model = settings.engine;
  wishes& wanted = model.wishes;
  add(command, "-m,--model", model.model, model_value, "A GGUF file, any shard of one, or a pulled model");
  add(command, "--device", wanted.devices, devices_value, "Where to compute (default: the first GPU, if there is one)");
  add(command, "--vram", wanted.vram, sizes_value, "The most memory to use on each GPU (default: what is free)");
  add(command, "--vram-reserve", wanted.vram_reserve, reserve_value,
      "Left free on each GPU (default: 128MiB, or 512MiB with a display)");
  add(command, "--layer-split", wanted.layer_split, split_value, "The first layer of each later GPU (default: auto)");
  add(command, "--ram", wanted.ram, size_value, "The most RAM to use (default: what is free)");
  add(command, "--context", wanted.context, count_value, "Tokens of prompt and answer (default: up to 65536)");
  add(command, "--kv", wanted.kv, kv_value, "The format of the KV cache (default: f16)");
  add(command, "--kv-resident", wanted.kv_resident, amount_value,
      "Keep KV in RAM, and this many tokens of it in VRAM; 0 keeps all in VRAM");
  add(command, "--yarn", wanted.yarn_factor, yarn_value, "Stretch the model's trained context with YaRN");
  add(command, "--prefill-batch", wanted.prefill_batch, count_value, "Tokens of a prompt that are mixed at once");
  add(command, "--draft", model.draft_head, file_or_none_value,
      "The draft head's GGUF; none also turns prompt lookup off (default: the head in or beside the model)");
  command.add_flag("--deterministic", wanted.deterministic, "Give the same text on every run, at some cost in speed");
  add(command, "--threads", wanted.threads, threads_value, "CPU threads (default: from the cores available)");
  command.add_flag("--only-avx2", wanted.only_avx2, "Leave VNNI and AVX-512 unused, to compare with other CPUs");
  add(command, "--multiprocessors", wanted.multiprocessors, count_value,
      "Use only so many of each GPU's, to compare with smaller cards");
  add(command, "--chat-template", model.chat_template, file_value, "A Jinja template to use in place of the model's");
  add(command, "--expert-profile", settings.profile.given, file_or_none_value,
      "The experts to load first; none also keeps nothing (default: what the last run learned)");
  return command;
}

void add_serving_flags(CLI::App& command, engine_options& model, serve_options& serving, serve_sources& sources) {
  add(command, "--parallel", model.wishes.sequences, parallel_value, "Requests to answer at once (default: 1)");
  add(command, "--prefix-ram", model.wishes.prefix_ram, reserve_value,
      "RAM for the prefixes of earlier prompts (default: from what is free)");
  add(command, "--prefix-dir", model.prefix_folder, store_value, "Also keep prefixes there, across restarts");
  add(command, "--prefix-disk", model.prefix_disk_bytes, size_value,
      "The most to keep in that folder (default: 32GiB)");
  add(command, "--config", sources.config, file_value, "A Strata config, strata-*.json; other flags win over it");
  add(command, "--host", serving.host, host_value, "The address to listen on (default: 127.0.0.1)");
  add(command, "--port", serving.port, port_value, "The port; 0 picks a free one (default: 8080)");

  constexpr value_kind<std::string> key_value{"KEY[,KEY]", "",
                                              [](std::string_view text) { return std::optional<std::string>(text); }};
  auto* key = add(command, "--api-key", sources.key, key_value, "Clients must send one (default: $MORAINE_API_KEY)");
  auto* file = add(command, "--api-key-file", sources.key_file, file_value, "Keys, one a line, which ps does not show");
  command.add_flag("--no-api-key", serving.keyless, "Let everyone in, also from other machines")->excludes(key, file);
  add_list(command, "--allow-host", serving.access.hosts, hosts_value, "Further host names to answer to without a key");
  add_list(command, "--allow-origin", serving.access.origins, origins_value, "Web pages that may use the server");

  connection_limits& limits = serving.limits;
  add(command, "--max-body", limits.body_bytes, size_value, "Of a request or a WebSocket message (default: 32MiB)");
  add(command, "--max-connections", limits.connections, count_value, "Further ones get a 503 (default: 512)");
  add(command, "--timeout", limits.timeout, seconds_value,
      "For a request to arrive, and for a client to read anything (default: 120)");
  add(command, "--socket-idle", limits.socket_idle, seconds_value, "Closes an unused WebSocket (default: 3600)");
  add(command, "--idle-unload", serving.idle_unload, seconds_value,
      "Free the card and the RAM after this long without a request (default: never)");
}

CLI::App& add_pull_command(CLI::App& program, hub::pull_options& options) {
  CLI::App& command = *program.add_subcommand("pull", "Download a model from Hugging Face, and print its path");
  add(command, "NAME", options.name, name_value, "A name that `moraine models` lists, or ORG/REPO[:QUANT]")->required();
  command.add_flag("-y,--yes", options.yes, "Do not ask before a download of over 1 GB");
  command.add_flag("--no-draft", options.no_draft, "Leave the draft head out");
  command.add_flag("--keep-checkpoint", options.keep_checkpoint, "Keep the safetensors beside the converted model");
  return command;
}

CLI::App& add_models_command(CLI::App& program, hub::models_options& options) {
  CLI::App& command = *program.add_subcommand("models", "List the models to pull, and which of them fit this PC");
  add(command, "--vram", options.vram, cards_value, "The cards of another PC; 0 for none (default: what is free)");
  add(command, "--ram", options.ram, size_value, "The RAM that is free on another PC (default: what is free)");
  command.add_flag("--json", options.json, "Print JSON");
  return command;
}

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? std::optional<std::string>(value) : std::nullopt;
}

/// A restarted server has its predecessor's keys in the environment, since their file may have been a pipe.
std::vector<std::string> read_keys(const serve_sources& sources, bool restarted) {
  const auto inherited = environment_variable(key_variable);
  if (inherited && (restarted || !(sources.key || sources.key_file))) return parse_keys(*inherited, key_variable);
  std::vector<std::string> keys;
  if (const auto& file = sources.key_file) keys = parse_keys(read_text_file(*file, "API keys"), file->string());
  if (sources.key) std::ranges::move(parse_keys(*sources.key, "--api-key"), std::back_inserter(keys));
  return keys;
}

/// Before any thread has started.
void bequeath_keys(const std::vector<std::string>& keys) {
  std::string list;
  for (const std::string& key : keys) list += key + ',';
  if (!keys.empty()) ::setenv(key_variable, list.c_str(), /*replace=*/1);
}

void apply_config(const CLI::App& command, const std::filesystem::path& file, model_settings& model,
                  serve_options& serving, std::ostream& notes) {
  strata_source source{.file = file, .drives = detail::os::windows_drives()};
  for (const CLI::Option* flag : command.parse_order()) source.given.insert(flag->get_name());
  for (const char* name : strata_variables) {
    if (auto value = environment_variable(name)) source.environment[name] = *std::move(value);
  }
  for (const std::string& line : apply_strata_config(source, model, serving)) notes << line << '\n' << std::flush;
}

/// Settles what depends on several flags, or on the config as well.
void complete(model_settings& model, const plan_options& planning) {
  if (model.engine.model.empty()) throw CLI::RequiredError("--model");
  model.engine.model = hub::resolve_model(model.engine.model);
  if (model.profile.given == "none") model.profile = {.off = true};

  wishes& wanted = model.engine.wishes;
  if (model.engine.draft_head == "none") wanted.drafts = false;
  const std::size_t sizes = wanted.vram.size();
  if (wanted.devices.empty() && sizes > 1) {
    for (std::size_t device = 0; device < sizes; ++device) wanted.devices.push_back(static_cast<int>(device));
  }
  if (const std::size_t devices = wanted.devices.size(); devices > 0) {
    detail::os::number_gpus_by_bus();
    if (sizes > 0 && sizes != devices) {
      throw CLI::ValidationError("--vram",
                                 detail::message("expected one size for each device, so ", devices, ", not ", sizes));
    }
  }
  if (const std::size_t names = planning.architectures.size(); names > sizes || (names > 1 && names < sizes)) {
    throw CLI::ValidationError("--arch", "expected --vram with a size for each card that it names");
  }
}

void run(int argc, char** argv, const engine_options& defaults) {
  CLI::App program("Runs mixture-of-experts models that are larger than the graphics card.", "moraine");
  program.set_version_flag("--version", "moraine " + std::string(version));
  program.require_subcommand(0, 1);
  model_settings model{.engine = defaults};
  serve_sources sources;

  serve_options serving;
  invocation self{.arguments = {argv, argv + argc}};
  CLI::App& serve_command = add_model_command(program, "serve", "Serve a model over HTTP", model);
  add_serving_flags(serve_command, model.engine, serving, sources);
  add(serve_command, std::string(restarts_flag), self.restarts, times_value, "")->group("");

  plan_options planning;
  CLI::App& plan_command = add_model_command(program, "plan", "Show where serve would put every byte", model);
  add_serving_flags(plan_command, model.engine, serving, sources);
  add(plan_command, "--arch", planning.architectures, architectures_value,
      "The cards that --vram describes (default: sm_86)");
  plan_command.add_flag("--json", planning.json, "Print JSON");

  const CLI::App& chat_command = add_model_command(program, "chat", "Chat with a model in the terminal", model);

  bench_options timing;
  CLI::App& bench_command = add_model_command(program, "bench", "Measure a model's speed on this machine", model);
  add(bench_command, "--prompt", timing.prompt, count_value, "Tokens of the prompt (default: up to 4096)");
  add(bench_command, "--answer", timing.answer, count_value, "Tokens of the answer (default: 256)");
  add(bench_command, "--text", timing.text, file_value, "A text whose end is the prompt (default: made-up words)");
  bench_command.add_flag("--json", timing.json, "Print JSON");

  convert_options converting;
  CLI::App& convert_command = *program.add_subcommand("convert", "Convert a Hugging Face checkpoint to GGUF");
  add(convert_command, "FOLDER", converting.folder, folder_value, "Holds config.json and the safetensors")->required();
  add(convert_command, "--out", converting.out, file_value, "The GGUF file to write")->required();
  add(convert_command, "--type", converting.type, type_value, "The format of the matrices (default: q8_0)");

  logits_options scoring;
  CLI::App& logits_command = add_model_command(program, "logits", "Write the logits of a list of tokens", model);
  add(logits_command, "--tokens", scoring.tokens, file_value, "A .npy array of token ids")->required();
  add(logits_command, "--out", scoring.out, file_value, "The .npy array to write: (tokens, vocabulary)")->required();
  add(logits_command, "--last", scoring.last, count_value, "Write only the last N rows");

  hub::pull_options pulling;
  const CLI::App& pull_command = add_pull_command(program, pulling);
  hub::models_options listing;
  const CLI::App& models_command = add_models_command(program, listing);

  try {
    program.parse(argc, argv);
  } catch (const CLI::Success& help) {
    program.exit(help);
    return;
  } catch (const CLI::ExtrasError&) {
    const std::string word = program.remaining(true).at(0);  // Its value may be a key.
    throw CLI::ValidationError("unknown argument '" + word.substr(0, word.find('=')) + "'");
  }
  if (program.get_subcommands().empty()) {
    throw CLI::ValidationError("name a command: models, pull, serve, plan, chat, bench, convert or logits");
  }
  if (convert_command) return convert(converting);
  if (pull_command) return hub::pull(pulling);
  if (models_command) return hub::list_models(listing);
  const CLI::App& command = *program.get_subcommands().front();
  if (serve_command && !serving.keyless) serving.access.keys = read_keys(sources, !self.restarts.empty());
  if (sources.config) apply_config(command, *sources.config, model, serving, plan_command ? std::cerr : std::cout);
  if ((serve_command || plan_command) && command.count("--prefix-disk") > 0 && !model.engine.prefix_folder) {
    throw CLI::ValidationError("--prefix-disk", "expected --prefix-dir with it");
  }
  complete(model, planning);
  if (plan_command) return show_plan(model, planning);
  if (chat_command) return chat(model);
  if (bench_command) return bench(model, timing);
  if (logits_command) return write_logits(with_given_profile(model), scoring);
  bequeath_keys(serving.access.keys);
  self.program = detail::os::own_program();
  serve(model, serving, self);
}

}  // namespace

int run_program(int argc, char** argv, const engine_options& defaults) {
  try {
    run(argc, argv, defaults);
    return 0;
  } catch (const CLI::ParseError& mistake) {
    std::cerr << "moraine: " << mistake.what() << " (see --help)\n";
    return usage_exit_code;
  } catch (const interrupted& stop) {
    std::cerr << "moraine: " << stop.what() << '\n';
    return interrupted_exit_code;
  } catch (const device_lost& fault) {
    std::cerr << "moraine: " << fault.what() << '\n';
    std::_Exit(1);  // CUDA's own clean-up could wait for the GPU.
  } catch (const std::exception& failure) {
    std::cerr << "moraine: " << failure.what() << '\n';
    return 1;
  }
}

}  // namespace moraine::server
