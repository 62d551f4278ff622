// The command line.
#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <csignal>
#include <exception>
#include <iostream>
#include <limits>
#include <string>
#include <string_view>

#include "commands.hpp"
#include "console.hpp"

namespace moraine::server {
namespace {

constexpr int usage_exit_code = 2;
constexpr int interrupted_exit_code = 128 + SIGINT;

/// Memory is sold in powers of two, so 12G, 12GB and 12GiB are the same size.
std::optional<std::uint64_t> parse_size(std::string_view text) {
  double amount = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), amount, std::chars_format::fixed);
  if (failure != std::errc{}) return std::nullopt;
  std::string unit(end + (text.end() != end && *end == ' ' ? 1 : 0), text.data() + text.size());
  for (char& letter : unit) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));

  if (unit.empty()) {
    if (amount < static_cast<double>(detail::mib)) return std::nullopt;  // A forgotten unit.
  } else if (unit != "b") {
    const std::size_t power = std::string_view("kmgt").find(unit.front());
    const std::string rest = unit.substr(1);
    if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "ib")) return std::nullopt;
    amount = std::ldexp(amount, 10 * static_cast<int>(power + 1));
  }
  if (!(amount >= 1 && amount < 0x1p63)) return std::nullopt;
  return static_cast<std::uint64_t>(amount);
}

template <int Least, int Most = std::numeric_limits<int>::max()>
std::optional<int> parse_integer(std::string_view text) {
  int value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (failure != std::errc{} || end != text.data() + text.size() || value < Least || value > Most) return std::nullopt;
  return value;
}

std::optional<int> parse_device(std::string_view text) { return text == "cpu" ? cpu_device : parse_integer<0>(text); }

std::optional<kv_format> parse_kv(std::string_view text) {
  return text == "f16" ? std::optional(kv_format::f16) : std::nullopt;
}

std::optional<format_id> parse_type(std::string_view text) {
  if (text == "q8_0" || text == "Q8_0") return format_id::q8_0;
  if (text == "bf16" || text == "BF16") return format_id::bf16;
  return std::nullopt;
}

std::optional<std::string> parse_word(std::string_view text) {
  return text.empty() ? std::nullopt : std::optional<std::string>(text);
}

/// What a flag takes: its name in the help, what an error says that it should be, and how it is read.
template <class T>
struct value_kind {
  const char* name;
  const char* expected;
  std::optional<T> (*parse)(std::string_view);
};

constexpr value_kind<std::string> file_value{"FILE", "a path", parse_word};
constexpr value_kind<std::string> folder_value{"", "a path", parse_word};
constexpr value_kind<std::string> host_value{"HOST", "an address or a host name", parse_word};
constexpr value_kind<std::uint64_t> size_value{"SIZE", "a size such as 12GiB, 1.5G or 800MB", parse_size};
constexpr value_kind<int> count_value{"N", "a whole number above 0", parse_integer<1>};
constexpr value_kind<int> threads_value{"N", "a number from 1 to 1024", parse_integer<1, 1024>};
constexpr value_kind<int> port_value{"N", "a number from 0 to 65535", parse_integer<0, 65535>};
constexpr value_kind<int> device_value{"cpu|N", "cpu or a GPU's number, such as 0", parse_device};
constexpr value_kind<kv_format> kv_value{"f16", "f16", parse_kv};
constexpr value_kind<format_id> type_value{"q8_0|bf16", "q8_0 or bf16", parse_type};

template <class Target, class T>
CLI::Option* add(CLI::App& command, const std::string& flag, Target& target, value_kind<T> kind, const char* help) {
  const auto store = [flag, &target, kind](const CLI::results_t& given) {
    const auto value = kind.parse(given.front());
    if (!value) throw CLI::ValidationError(flag, "expected " + std::string(kind.expected) + ", not '" + given[0] + "'");
    target = T{*value};
    return true;
  };
  // The last value counts, so that a flag can override one that a script has put before it.
  return command.add_option(flag, store, help)->type_name(kind.name)->take_last();
}

CLI::App& add_model_command(CLI::App& program, const char* name, const char* help, engine_options& model) {
  CLI::App& command = *program.add_subcommand(name, help);
  wishes& wanted = model.wishes;
  add(command, "-m,--model", model.model, file_value, "A GGUF file, or any shard of one")->required();
  add(command, "--device", wanted.device, device_value, "Where to compute (default: the first GPU, if there is one)");
  add(command, "--vram", wanted.vram, size_value, "The most GPU memory to use, such as 12GiB (default: what is free)");
  add(command, "--ram", wanted.ram, size_value, "The most RAM to use (default: what is free)");
  add(command, "--context", wanted.context, count_value, "Tokens of prompt and answer (default: up to 65536)");
  add(command, "--kv", wanted.kv, kv_value, "The format of the KV cache");
  add(command, "--threads", wanted.threads, threads_value, "CPU threads (default: from the cores available)");
  add(command, "--chat-template", model.chat_template, file_value, "A Jinja template to use in place of the model's");
  return command;
}

void run(int argc, char** argv) {
  CLI::App program("Runs mixture-of-experts models that are larger than the graphics card.", "moraine");
  program.set_version_flag("--version", "moraine " MORAINE_VERSION);
  program.require_subcommand(0, 1);
  engine_options model;

  serve_options serving;
  CLI::App& serve_command = add_model_command(program, "serve", "Serve a model over HTTP", model);
  add(serve_command, "--host", serving.host, host_value, "The address to listen on (default: 127.0.0.1)");
  add(serve_command, "--port", serving.port, port_value, "The port; 0 picks a free one (default: 8080)");

  const CLI::App& chat_command = add_model_command(program, "chat", "Chat with a model in the terminal", model);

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

  try {
    program.parse(argc, argv);
  } catch (const CLI::Success& help) {
    program.exit(help);
    return;
  } catch (const CLI::ExtrasError&) {
    throw CLI::ValidationError("unknown argument '" + program.remaining(true).at(0) + "'");
  }
  if (serve_command) return serve(model, serving);
  if (chat_command) return chat(model);
  if (convert_command) return convert(converting);
  if (logits_command) return write_logits(model, scoring);
  throw CLI::ValidationError("name a command: serve, chat, convert or logits");
}

}  // namespace
}  // namespace moraine::server

int main(int argc, char** argv) {
  using namespace moraine::server;
  try {
    run(argc, argv);
    return 0;
  } catch (const CLI::ParseError& mistake) {
    std::cerr << "moraine: " << mistake.what() << " (see --help)\n";
    return usage_exit_code;
  } catch (const interrupted& stop) {
    std::cerr << "moraine: " << stop.what() << '\n';
    return interrupted_exit_code;
  } catch (const std::exception& failure) {
    std::cerr << "moraine: " << failure.what() << '\n';
    return 1;
  }
}
