// Typed messages, and the JSON forms that the same list takes.
#include <boost/json/parse.hpp>
#include <boost/test/unit_test.hpp>
#include <type_traits>

#include "moraine/chat/conversation.hpp"

namespace moraine {
namespace {

template <const char* Name>
concept compiles_as_role = requires { typename std::bool_constant<!chat_role(Name).name().empty()>; };

constexpr char known_role[] = "tool";
constexpr char misspelled_role[] = "usr";
static_assert(compiles_as_role<known_role> && !compiles_as_role<misspelled_role>);
static_assert(!std::is_default_constructible_v<chat_message>);

BOOST_AUTO_TEST_SUITE(messages)

BOOST_AUTO_TEST_CASE(every_form_gives_the_same_json) {
  const boost::json::object object{{"role", "user"}, {"content", "Hi"}};
  const boost::json::array array(1, object);
  conversation grown;
  grown.messages.push_back({"user", "Hi"});
  for (const conversation& talk :
       {conversation{.messages = {{"user", "Hi"}}}, conversation{.messages = {object}},
        conversation{.messages = {{{"role", "user"}, {"content", "Hi"}}}}, conversation{.messages = array}, grown}) {
    BOOST_TEST(boost::json::serialize(talk.messages) == R"([{"role":"user","content":"Hi"}])");
  }
}

BOOST_AUTO_TEST_CASE(calls_and_results_are_typed_too) {
  const message_list messages{{"assistant", "", "Hmm", {{"ls", {{"path", "/"}}, "a"}}},
                              {.role = "tool", .content = "bin", .call_id = "a"}};
  BOOST_TEST(boost::json::value(messages) == boost::json::parse(R"([
      {"role": "assistant", "content": "", "reasoning_content": "Hmm",
       "tool_calls": [{"id": "a", "type": "function", "function": {"name": "ls", "arguments": {"path": "/"}}}]},
      {"role": "tool", "content": "bin", "tool_call_id": "a"}])"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine
