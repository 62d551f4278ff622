// Prints the likeliest token after a text, and its probability.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <moraine/engine/engine.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: logits MODEL.gguf TEXT");
  moraine::engine model({.model = argv[1], .wishes = {.context = 2048}});

  moraine::token best = 0;
  double sum = 0;
  model.logits(model.tokenize(argv[2], {.add_bos = true}), 1, [&](std::span<const float> row) {
    best = static_cast<moraine::token>(std::ranges::max_element(row) - row.begin());
    for (const float logit : row) sum += std::exp(logit - row[best]);
  });
  std::cout << '"' << model.detokenize({&best, 1}) << "\" " << 1 / sum << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
