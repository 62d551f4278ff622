#include "api/refusal.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "moraine/core/quote.hpp"
#include "moraine/engine/errors.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::server {

refusal refusal::of(const std::exception& failure) {
  std::string reason = detail::to_valid_utf8(failure.what());
  if (const auto* mistake = dynamic_cast<const bad_request*>(&failure)) {
    const auto* coded = dynamic_cast<const coded_error*>(mistake);
    const auto* counted = dynamic_cast<const prompt_too_long*>(mistake);
    const std::string code = coded ? coded->code() : counted ? overflow : "";
    // Agents know when to compact by this code and by the wording, so the field's name stays out of it.
    if (code == overflow) reason.erase(0, mistake->field().size() + 2);
    return {400,
            std::move(reason),
            detail::to_valid_utf8(mistake->field()),
            code,
            counted ? counted->tokens() : 0,
            counted ? counted->context() : 0};
  }
  if (dynamic_cast<const device_lost*>(&failure)) return {503, std::move(reason), "", "device_lost"};
  if (dynamic_cast<const load_failed*>(&failure)) return {503, std::move(reason), "", not_loaded};
  return {dynamic_cast<const queue_full*>(&failure) ? 429U : 500U, std::move(reason)};
}

reply refusal::with_body(const boost::json::object& body) const {
  reply refused{.status = status, .body = boost::json::serialize(body), .cause = message};
  if (status == 429) refused.headers.emplace_back("Retry-After", retry_seconds);
  if (code == not_loaded) refused.headers.emplace_back("Retry-After", "10");
  if (status == 501) refused.headers.emplace_back("X-Should-Retry", "false");  // The SDKs would.
  return refused;
}

void log_refusal(unsigned status, std::string_view path, std::string_view cause) {
  constexpr std::size_t most = 400;
  if (status != 400 && status != 404 && status != 405 && status != 413 && status != 501) return;
  std::string line(cause.substr(0, most));  // It may repeat a client's text, which must not begin a line of its own.
  std::ranges::replace_if(line, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  spdlog::warn("{} for {}: {}{}", status, detail::quote(path), line, cause.size() > most ? "..." : "");
}

}  // namespace moraine::server
