// Prints the first row of a tensor, with nothing but headers.
#include <iomanip>
#include <iostream>
#include <moraine/format/decode.hpp>
#include <moraine/gguf/model.hpp>
#include <moraine/gguf/src.hpp>  // In one source file only.

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: tensor MODEL.gguf NAME");
  const moraine::gguf::model file(argv[1]);
  const moraine::gguf::tensor* found = file.find(argv[2]);
  if (!found) throw std::invalid_argument("the file has no such tensor");

  std::vector<std::byte> blocks(found->bytes / (found->shape[1] * found->shape[2] * found->shape[3]));
  std::vector<float> row(found->shape[0]);
  file.read(*found, 0, blocks);
  moraine::decode(found->format, blocks.data(), row);

  std::cout << moraine::gguf::type_name(found->format) << std::setprecision(9);
  for (const float weight : row) std::cout << ' ' << weight;
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
