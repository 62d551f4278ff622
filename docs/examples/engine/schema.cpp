// Gets an answer as JSON that follows a schema.
#include <boost/json.hpp>
#include <iostream>
#include <moraine/engine/engine.hpp>
#include <moraine/grammar/grammar.hpp>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: schema MODEL.gguf");
  moraine::engine model({.model = argv[1], .wishes = {.context = 2048}});
  const moraine::grammars formats(model.syntax());

  const auto schema = boost::json::parse(R"({"type": "object", "properties": {"capital": {"type": "string"}},
                                             "required": ["capital"], "additionalProperties": false})");
  const moraine::conversation talk{.messages = {{"user", "What is the capital of France? Answer in JSON."}},
                                   .effort = moraine::reasoning_effort::none};
  const auto answer = model.complete({.prompt = talk,
                                      .sampling = {.temperature = 0},
                                      .max_tokens = 100,
                                      .constraint = formats.constrain(moraine::json_format{schema})});
  std::cout << boost::json::parse(answer.content) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
