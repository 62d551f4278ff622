#include "cli/flags.hpp"

#include <CLI/CLI.hpp>
#include <iostream>

#include "cli/usage.hpp"
#include "options/values.hpp"
#include "options/version.hpp"

namespace moraine::server {
namespace {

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

constexpr value_kind<std::string> text_value{"TEXT", "text", parse_word};
constexpr value_kind<std::string> alias_value{"NAME[,NAME]", "a name", parse_word};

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
  command.footer(
      "The flags of llama-server work too, such as -hf, -c, -np, --temp and --reasoning: see docs/llama-cpp.md.");
  engine_options& model = settings.engine;
  wishes& wanted = model.wishes;
  add(command, "-m,--model", model.model, model_value, "A GGUF file, any shard of one, or a pulled model");
  add(command, "--device", wanted.devices, devices_value, "Where to compute (default: the first GPU, if there is one)");
  add(command, "--vram", wanted.vram, sizes_value, "The most memory to use on each GPU (default: what is free)");
  add(command, "--vram-reserve", wanted.vram_reserve, reserve_value,
      "Left free on each GPU (default: 128MiB, or 512MiB and more with a display)");
  add(command, "--layer-split", wanted.layer_split, split_value, "The first layer of each later GPU (default: auto)");
  add(command, "--ram", wanted.ram, size_value, "The most RAM to use (default: what is free, less 2GiB)");
  add(command, "--pin-limit", wanted.pin_limit, reserve_value,
      "The most RAM to pin for the GPU (default: what the system allows)");
  add(command, "--context", wanted.context, tokens_value, "Tokens of prompt and answer (default: up to 65536)");
  add(command, "--kv", wanted.kv, kv_value, "The format of the KV cache (default: f16)");
  add(command, "--kv-resident", wanted.kv_resident, amount_value,
      "Keep KV in RAM, and this many tokens of it in VRAM; 0 keeps all in VRAM");
  add(command, "--yarn", wanted.yarn_factor, yarn_value, "Stretch the model's trained context with YaRN");
  add(command, "--prefill-batch", wanted.prefill_batch, count_value, "Tokens of a prompt that are mixed at once");
  add(command, "--draft", model.draft_head, file_or_none_value,
      "The draft head's GGUF; none also turns prompt lookup off (default: the head in or beside the model)");
  add(command, "--mmproj", model.mmproj, file_or_none_value,
      "The picture encoder's GGUF (default: the one beside the model)");
  add(command, "--image-max-tokens", wanted.picture_tokens, count_value,
      "The most tokens that a picture takes (default: up to 4096, or 1024 on the CPU)");
  command.add_flag("--deterministic", wanted.deterministic, "Give the same text on every run, at some cost in speed");
  add(command, "--threads", wanted.threads, threads_value, "CPU threads (default: from the cores available)");
  command.add_flag("--only-avx2", wanted.only_avx2, "Leave VNNI and AVX-512 unused, to compare with other CPUs");
  add(command, "--multiprocessors", wanted.multiprocessors, count_value,
      "Use only so many of each GPU's, to compare with smaller cards");
  command.add_flag("--exact-weights", wanted.exact_weights, "Never round weights a second time, at some cost in speed");
  add(command, "--ngram-table", model.ngram_table, file_value, "The GGUF with the n-gram table, for a -noPLE model");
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
  add(command, "--alias", serving.model_id, alias_value, "The model's name for clients (default: its file's)");
  add(command, "--models-dir", serving.models_folder, store_value,
      "Models that requests may name, besides pulled ones");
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
  command.add_flag("--no-mmproj", options.no_encoder, "Leave the encoder for pictures out");
  command.add_flag("--keep-checkpoint", options.keep_checkpoint, "Keep the safetensors beside the converted model");
  command.add_flag("--verify", options.verify, "Check the files that are here already, and replace damaged ones");
  return command;
}

void add_pc_flags(CLI::App& command, other_pc& pc) {
  add(command, "--arch", pc.cards, card_names_value, "The cards of another PC, such as 5080 or sm_120");
  add(command, "--vram-rate", pc.vram_rate, rate_value, "Of each card's memory, as its maker states it");
  add(command, "--link-rate", pc.link_rate, rate_value, "From RAM to each card, over PCIe");
  add(command, "--ram-rate", pc.ram_rate, rate_value, "At which all cores together read RAM");
  add(command, "--disk-rate", pc.disk_rate, rate_value, "At which the model's disk is read");
  add(command, "--disk-reads", pc.disk_reads, reads_value, "Small random reads a second from that disk");
}

CLI::App& add_models_command(CLI::App& program, hub::models_options& options) {
  CLI::App& command =
      *program.add_subcommand("models", "List the models to pull, and how fast each would be on this PC");
  add(command, "--vram", options.wanted.vram, cards_value,
      "The cards of another PC; 0 for none (default: what is free)");
  add(command, "--ram", options.wanted.ram, size_value,
      "The RAM to spare on another PC (default: what is free, less 2GiB)");
  add(command, "--threads", options.wanted.threads, threads_value, "Its CPU's cores (default: this PC's)");
  add(command, "--multiprocessors", options.wanted.multiprocessors, count_value, "Of each card");
  add_pc_flags(command, options.pc);
  command.add_flag("--json", options.json, "Print JSON");
  return command;
}

void add_chat_flags(CLI::App& command, chat_options& options) {
  auto* prompt = add(command, "PROMPT", options.prompt, text_value, "Answer this, after any piped text, and leave");
  prompt->multi_option_policy(CLI::MultiOptionPolicy::Throw);
  add(command, "--system", options.system, text_value, "The system message");
  command.add_option("--image", options.images, "A picture for the first message; may be repeated")
      ->type_name("FILE")
      ->allow_extra_args(false);
  command.add_flag("--lines", options.lines, "Take each piped line as a message, not all as one")->excludes(prompt);
}

void add_commands(CLI::App& program, given_flags& given) {
  model_settings& model = given.model;
  add_models_command(program, given.listing);
  add_pull_command(program, given.pulling);
  program.add_subcommand("list", "List the models that have been pulled")->alias("ls");
  CLI::App& rm = *program.add_subcommand("rm", "Delete pulled models");
  rm.add_option("NAME", given.removing, "As `moraine list` gives it")->required();

  CLI::App& serve = add_model_command(program, "serve", "Serve a model over HTTP", model);
  add_serving_flags(serve, model.engine, given.serving, given.sources);
  add(serve, std::string(restarts_flag), given.restarts, times_value, "")->group("");

  CLI::App& plan =
      add_model_command(program, "plan", "Show where serve would put every byte, and how fast it would be", model);
  add_serving_flags(plan, model.engine, given.serving, given.sources);
  add_pc_flags(plan, given.planning.pc);
  plan.add_flag("--json", given.planning.json, "Print JSON");

  add_chat_flags(add_model_command(program, "chat", "Chat with a model in the terminal", model), given.chatting);

  CLI::App& run = add_model_command(program, "run", "Pull a model if need be, and chat with it", model);
  run.remove_option(run.get_option("--model"));
  add(run, "NAME", model.engine.model, name_value, "As for pull, or a GGUF file")
      ->required()
      ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
  run.add_flag("-y,--yes", given.pulling.yes, "Do not ask before a download of over 1 GB");
  add_chat_flags(run, given.chatting);

  CLI::App& checking = add_model_command(program, "check", "Test this PC, and a model on it, for a bug report", model);
  checking.add_flag("--json", given.checking.json, "Print JSON");

  CLI::App& bench = add_model_command(program, "bench", "Measure a model's speed on this machine", model);
  add(bench, "--prompt", given.timing.prompt, count_value, "Tokens of the prompt (default: up to 4096)");
  add(bench, "--answer", given.timing.answer, count_value, "Tokens of the answer (default: 256)");
  add(bench, "--text", given.timing.text, file_value, "A text whose end is the prompt (default: made-up words)");
  bench.add_flag("--json", given.timing.json, "Print JSON");

  CLI::App& scoring = add_model_command(program, "perplexity", "Measure how well a model predicts a text", model);
  perplexity_options& judging = given.judging;
  add(scoring, "-f,--text", judging.text, file_value, "The text, of any length")->required();
  add(scoring, "--chunks", judging.chunks, count_value, "Stop after this many chunks of --context tokens");
  add(scoring, "--save", judging.save, file_value, "Keep the probabilities there, for --against");
  add(scoring, "--against", judging.against, file_value, "Compare with a run that --save has kept");
  scoring.get_option("--context")->description("Tokens of each chunk (default: 512)");
  scoring.add_flag("--json", judging.json, "Print JSON");

  CLI::App& convert = *program.add_subcommand("convert", "Convert a Hugging Face checkpoint to GGUF");
  add(convert, "FOLDER", given.converting.folder, folder_value, "Holds config.json and the safetensors")->required();
  add(convert, "--out", given.converting.out, file_value, "The GGUF file to write")->required();
  add(convert, "--type", given.converting.type, type_value, "The format of the matrices (default: q8_0)");

  CLI::App& logits = add_model_command(program, "logits", "Write the logits of a list of tokens", model);
  add(logits, "--tokens", given.scoring.tokens, file_value, "A .npy array of token ids")->required();
  add(logits, "--out", given.scoring.out, file_value, "The .npy array to write: (tokens, vocabulary)")->required();
  add(logits, "--last", given.scoring.last, count_value, "Write only the last N rows");
}

own_flags flags_of(const CLI::App& command) {
  own_flags found;
  for (const CLI::Option* option : command.get_options()) {
    const bool has_value = option->get_items_expected_max() > 0;
    for (const std::string& name : option->get_lnames()) found["--" + name] = has_value;
    for (const std::string& name : option->get_snames()) found["-" + name] = has_value;
  }
  return found;
}

CLI::App& find_command(CLI::App& program, const std::string& word) {
  std::vector<std::string> names;
  for (CLI::App* command : program.get_subcommands({})) {
    if (command->check_name(word)) return *command;
    names.push_back(command->get_name());
  }
  throw unknown_argument(word, names);
}

/// Leaves the words of a model's command, with ours in place of llama-server's.
void translate(const CLI::App& command, std::vector<std::string>& words, given_flags& given) {
  const own_flags own = flags_of(command);
  const llama_sources sources = own.contains("--port")      ? llama_sources::flags_and_variables
                                : own.contains("--context") ? llama_sources::flags
                                                            : llama_sources::none;
  given.llama = translate_flags(std::span(words).subspan(1), own, sources);
  words.resize(1);
  std::ranges::copy(given.llama.arguments, std::back_inserter(words));
}

}  // namespace

void refuse_as_typed(const given_flags& given, const std::string& mistake) {
  const std::string name = mistake.substr(0, mistake.find(':'));
  const auto typed = given.llama.typed_as.find(name);
  throw usage_error(typed == given.llama.typed_as.end() ? mistake : typed->second + mistake.substr(name.size()));
}

bool read_flags(std::vector<std::string> words, given_flags& given) {
  CLI::App program("Runs mixture-of-experts models that are larger than the graphics card.", "moraine");
  program.allow_windows_style_options(false);  // There, a path or a prompt that starts with a slash would be a flag.
  program.set_version_flag("--version", "moraine " + std::string(version));
  program.require_subcommand(0, 1);
  program.footer("At a terminal, `moraine` alone finds a model for this PC, serves it, and opens the chat page.");
  add_commands(program, given);
  if (words.empty()) words.emplace_back("--help");
  const bool lacks_command = words.front().starts_with('-');
  if (!flags_of(program).contains(words.front())) {
    if (lacks_command) words.insert(words.begin(), "serve");  // As llama-server is started.
    translate(find_command(program, words.front()), words, given);
  }
  try {
    std::ranges::reverse(words);  // CLI11 takes them from the back.
    program.parse(std::move(words));
  } catch (const CLI::Success& help) {
    program.exit(help);
    return false;
  } catch (const CLI::ExtrasError&) {
    throw unknown_argument(program.remaining(true).at(0), {});
  } catch (const CLI::ParseError& mistake) {
    refuse_as_typed(given, mistake.what());
  } catch (const usage_error& mistake) {
    refuse_as_typed(given, mistake.what());
  }
  const CLI::App& command = *program.get_subcommands().at(0);
  given.command = command.get_name();
  if (lacks_command && !given.sources.config) take_llama_defaults(given.llama);
  for (const CLI::Option* flag : command.parse_order()) given.names.insert(flag->get_name());
  return true;
}

}  // namespace moraine::server
