// Compares a tokenizer with the tokens that another implementation gave.
#pragma once

#include <boost/json/parse.hpp>
#include <boost/test/unit_test.hpp>
#include <iterator>
#include <sstream>

#include "moraine/text/tokenizer.hpp"
#include "support/fixtures.hpp"

namespace moraine::test {

inline std::vector<token> ids_of(const boost::json::value& list) {
  std::vector<token> result;
  for (const auto& id : list.as_array()) result.push_back(id.to_number<token>());
  return result;
}

inline std::string_view text_of(const boost::json::value& text) { return text.as_string(); }

/// A list of {text, ids}, with `decodes_to` where the text does not come back as it was. Returns the list.
inline boost::json::array check_cases(const detail::tokenizer& vocabulary, const std::filesystem::path& path) {
  const boost::json::array cases = boost::json::parse(read_file(path)).as_array();
  for (const auto& each : cases) {
    const std::string_view text = text_of(each.at("text"));
    BOOST_TEST(vocabulary.encode(text, {.add_bos = false}) == ids_of(each.at("ids")), boost::test_tools::per_element());
    const auto* normal = each.as_object().if_contains("decodes_to");
    BOOST_TEST(vocabulary.decode(ids_of(each.at("ids"))) == (normal ? text_of(*normal) : text));
  }
  return cases;
}

/// llama.cpp's texts and ids, which lie beside the vocabulary's file.
inline void check_ggml_vectors(const detail::tokenizer& vocabulary, const std::filesystem::path& file) {
  const std::string texts = read_file(file.string() + ".inp");
  const std::string_view separator = "\n__ggml_vocab_test__\n";
  std::istringstream lines(read_file(file.string() + ".out"));
  std::size_t begin = 0;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream numbers(line);
    const std::vector<token> expected{std::istream_iterator<token>(numbers), std::istream_iterator<token>()};
    const std::size_t end = texts.find(separator, begin);
    BOOST_TEST(vocabulary.encode(texts.substr(begin, end - begin), {.add_bos = false}) == expected,
               boost::test_tools::per_element());
    begin = end + separator.size();
  }
  BOOST_TEST(begin == texts.size());
}

}  // namespace moraine::test
