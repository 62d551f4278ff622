// The time limit on compiling schemas, made short enough to meet.
#include "grammar/grammar.hpp"

#include <boost/json/parse.hpp>
#include <thread>

#include "moraine/engine/engine.hpp"
#include "support/fixtures.hpp"

namespace moraine::server {
namespace {

using namespace std::chrono_literals;

/// Takes a second or so to compile. Each `number` gives another grammar.
answer_rules slow_schema(int number) {
  boost::json::object properties;
  for (int i = 0; i < 500; ++i) {
    properties[detail::message("field_", number, "_", i)] = {{"type", "boolean"}};
  }
  return {.format = json_format{{{"type", "object"}, {"properties", properties}}, true}};
}

struct impatient_server {
  engine model{{.model = test::fixture("qwen4exp-tiny/qwen4exp-tiny-f16.gguf"),
                .wishes = {.devices = {cpu_device}, .context = 128}}};
  grammars compiler{model, 1ms};

  /// What the client would be told.
  std::string ask(const answer_rules& rules) const try {
    return compiler.constrain(rules) ? "compiled" : "free";
  } catch (const queue_full&) {
    return "busy";
  } catch (const bad_request& refusal) {
    return refusal.what();
  }

  void ask_until_compiled(const answer_rules& rules) const {
    const auto limit = std::chrono::steady_clock::now() + 20s;
    while (ask(rules) != "compiled" && std::chrono::steady_clock::now() < limit) std::this_thread::sleep_for(50ms);
    BOOST_TEST(ask(rules) == "compiled");
  }
};

BOOST_FIXTURE_TEST_CASE(slow_schemas_are_refused_and_kept_for_the_next_try, impatient_server) {
  for (const int number : {0, 1}) {
    BOOST_TEST(ask(slow_schema(number)).ends_with("cannot be enforced: compiling it takes over 0.001 seconds"));
  }
  BOOST_TEST(ask(slow_schema(2)) == "busy");
  BOOST_TEST(ask({}) == "free");
  for (const int number : {0, 1}) ask_until_compiled(slow_schema(number));
}

}  // namespace
}  // namespace moraine::server
