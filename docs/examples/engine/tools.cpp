// Has a model call a function, and then answer from its result.
#include <boost/json.hpp>
#include <iostream>
#include <moraine/engine/engine.hpp>
#include <moraine/grammar/grammar.hpp>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: tools MODEL.gguf");
  moraine::engine model({.model = argv[1], .wishes = {.context = 2048}});

  moraine::conversation talk{.messages = {{"user", "How warm is it in Oslo?"}},
                             .effort = moraine::reasoning_effort::none};
  talk.tools.push_back(boost::json::parse(R"({"type": "function", "function": {
    "name": "temperature", "description": "The temperature in a city now.",
    "parameters": {"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"]}}, "required": ["city"],
                   "additionalProperties": false}}})"));

  // Without this constraint, the model decides whether to call.
  const moraine::grammars formats(model.syntax());
  const auto first = model.complete({.prompt = talk,
                                     .sampling = {.temperature = 0},
                                     .max_tokens = 100,
                                     .max_calls = 1,
                                     .constraint = formats.constrain({.call_required = true}, talk.tools)});
  talk.messages.push_back({"assistant", first.content, first.reasoning, first.calls});
  for (const moraine::tool_call& call : first.calls) {
    std::cout << call.name << call.arguments << '\n';
    talk.messages.push_back({"tool", call.arguments.at("city") == "Oslo" ? "7 degrees" : "21 degrees"});
  }

  for (const auto& piece : model.generate({.prompt = talk, .sampling = {.temperature = 0}, .max_tokens = 40}))
    std::cout << piece.content << std::flush;
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
