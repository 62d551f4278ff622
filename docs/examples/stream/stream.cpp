// Prints a model's answer as it comes.
#include <iostream>
#include <moraine/engine/engine.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: stream MODEL.gguf QUESTION");
  moraine::engine model({.model = argv[1], .wishes = {.context = 2048}});

  moraine::conversation talk;
  talk.messages.push_back(boost::json::object{{"role", "user"}, {"content", argv[2]}});
  auto answer = model.generate({.prompt = talk, .sampling = {.temperature = 0}, .max_tokens = 200});
  while (const auto event = answer.next()) {
    if (const auto* piece = std::get_if<moraine::delta>(&*event)) std::cout << piece->content << std::flush;
  }
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
