// A request's tools: the model sees plain functions with distinct names, and the client gets its own kinds back.
#pragma once

#include <boost/json/array.hpp>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "api/fields.hpp"
#include "moraine/engine/request.hpp"
#include "moraine/grammar/grammar.hpp"

namespace moraine::server {

/// As the client knows it.
struct tool {
  enum class kind { function, custom, search };
  static constexpr std::string_view custom_argument = "input";  ///< The one that a custom tool is shown with.
  static constexpr const char* search_name = "tool_search";     ///< Codex's search for more tools has none itself.

  std::string name;
  std::string space{};  ///< Its namespace, if it has one.
  kind type = kind::function;

  static boost::json::object custom_arguments(std::string_view input) { return {{custom_argument, input}}; }
};

class toolbox {
 public:
  /// Takes the request's `tools`, in the form of any API. A tool that is already here is replaced. Hosted tools, which
  /// the vendor's server would run, are left out.
  void add_listed(const fields& body);

  /// For a list of definitions in a history, where a bad one is only left out.
  void add_lenient(const boost::json::value* definitions);

  std::string shown_name(std::string_view space, std::string_view name) const;

  /// A name that the model made up comes back as a function.
  tool called(const std::string& shown) const;

  /// Puts the tools into the conversation of `wanted`, and reads `tool_choice` and `parallel_tool_calls`.
  answer_rules offer(const fields& body, request& wanted);

 private:
  struct entry {
    server::tool tool;
    std::size_t place;            ///< In `functions_`.
    std::string strict_schema;    ///< Where the request has the schema, if that is strict.
    boost::json::value enforced;  ///< In place of the schema that the model is shown, unless it is null.
  };

  void add(const fields& definition, const std::string& space, std::string_view about_space = {});
  void read_choice(const fields& body, request& wanted, answer_rules& rules) const;
  std::string chosen_name(const fields& choice) const;

  boost::json::array functions_;
  std::map<std::string, entry> by_shown_name_;
  std::map<std::pair<std::string, std::string>, std::string> shown_names_;  ///< By namespace and name.
  std::string left_out_;
};

}  // namespace moraine::server
