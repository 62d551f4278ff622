// A history in the form of the Responses API.
#pragma once

#include <boost/json/object.hpp>
#include <map>
#include <string>
#include <string_view>

#include "api/responses/store.hpp"
#include "api/toolbox.hpp"
#include "api/transcript.hpp"

namespace moraine::server::responses {

/// An item of an unknown type is a call or a result if it has that shape. Otherwise the model is shown its JSON.
class item_reader {
 public:
  item_reader(toolbox& tools, store& stored, prompt_budget& budget, bool reads_pictures = false)
      : tools_(tools), stored_(stored), budget_(budget), history_(budget, reads_pictures) {}

  void resume(const remembered& previous);
  void add_input(const fields& body);

  /// `messages`, the `tools` that items brought, and the `updates` that they made to `reasoning` and `text`. Call it
  /// once.
  boost::json::object input();

  /// Those that the messages of `input` show.
  const std::vector<attached_picture>& pictures() const { return pictures_; }

 private:
  void add(const fields& item);
  void add_message(const fields& item);
  void add_call(std::string_view type, const fields& item);
  void add_output(const fields& item);
  void add_found_tools(const fields& item);
  void add_update(const fields& item);
  void add_referred(const fields& reference);
  void bring_tools(const boost::json::value* definitions);

  toolbox& tools_;
  store& stored_;
  prompt_budget& budget_;
  transcript history_;
  std::vector<attached_picture> pictures_;
  boost::json::array brought_;
  boost::json::object updates_;
  std::map<std::string, boost::json::array> outputs_;  ///< By response.
};

}  // namespace moraine::server::responses
