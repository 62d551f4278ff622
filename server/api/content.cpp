#include "api/content.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <charconv>

#include "api/attached_file.hpp"
#include "api/refusal.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

bool is_opaque(std::string_view member) {
  constexpr std::array names{"cache_control", "prompt_cache_breakpoint", "signature", "fingerprint"};
  return member.starts_with("encrypted_") || std::ranges::find(names, member) != names.end();
}

std::string_view first_text(const fields& owner, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (!owner.text(name).empty()) return owner.text(name);
  }
  return {};
}

/// In Messages, plain base64 is a PDF.
std::string_view media_type_of(const fields& source) {
  if (source.find("media_type")) return source.text("media_type");
  return source.text("type") == "base64" || source.text("filename").ends_with(".pdf") ? "application/pdf" : "";
}

content_reader::place below(const content_reader::place& at, std::string_view step) {
  return at.empty() ? at : at + std::string(step);
}

}  // namespace

json::array with_picture_parts(std::string_view text) {
  json::array parts;
  for (bool is_number = false; !text.empty(); is_number = !is_number) {
    const std::string_view piece = text.substr(0, text.find(picture_edge));
    text.remove_prefix(std::min(piece.size() + 1, text.size()));
    if (std::size_t number = 0; is_number) {
      std::from_chars(piece.data(), piece.data() + piece.size(), number);
      parts.push_back(message_list::part_for(number));
    } else if (!piece.empty()) {
      parts.push_back(json::object{{"type", "text"}, {"text", piece}});
    }
  }
  return parts;
}

std::string content_reader::take(std::string_view text) {
  budget_.spend(prompt_budget::cost_of_text(text));
  return std::string(text);
}

std::string content_reader::leave_out(std::string_view what, std::string_view why) {
  if (why.empty()) why = reads_pictures_ ? "this model reads only text and pictures" : "this model reads only text";
  std::string note = take(detail::message("[", what, " was left out: ", why, ".]"));
  if (!unread_) unread_ = {std::string(what)};
  pass_over(what);
  return note;
}

void content_reader::pass_over(std::string_view what) {
  if (losses_.find(what) == losses_.npos) losses_.append(" ").append(what).append(".");
}

void content_reader::log_losses() const {
  if (!losses_.empty()) spdlog::info("left out of the history:{}", losses_);
}

void content_reader::add_picture(attached_picture added) {
  // The first bounds their number, and the second what a chain of stored responses can gather.
  constexpr std::size_t cost = 4096, most_bytes = 64 * detail::mib;
  budget_.spend(cost);
  picture_bytes_ += added.file.bytes().size();
  if (picture_bytes_ > most_bytes) {
    throw coded_error(refusal::overflow, added.name, "prompt is too long: its pictures have more than 64 MiB");
  }
  pictures_.push_back(std::move(added));
}

std::string content_reader::picture_text(std::string_view data, const place& at) {
  if (!reads_pictures_) return leave_out("An image");
  if (at.empty()) return leave_out("An image", "only a user's message or a tool's result can show one");
  std::optional<picture> file;
  try {
    file = picture_from(data);
  } catch (const error& fault) {
    if (!unread_) unread_ = {"An image", at, fault.what()};
    return leave_out("An image", detail::message("it is ", fault.what()));
  }
  add_picture({*std::move(file), at});
  return picture_edge + std::to_string(pictures_.size() - 1) + picture_edge;
}

std::string content_reader::text_of(const json::value* content, std::string_view between, const place& at) {
  if (!content || content->is_null()) return "";
  if (content->is_string()) return take(content->get_string());
  if (content->is_object()) return part_text(fields(*content), at);
  if (!content->is_array()) return take(json::serialize(*content));
  std::string text;
  for (std::size_t index = 0; const json::value& part : content->get_array()) {
    join(text, text_of(&part, between_blocks, below(at, '[' + std::to_string(index++) + ']')), between);
  }
  return text;
}

std::string content_reader::part_text(const fields& part, const place& at) {
  const std::string_view type = part.text("type");
  if (type.ends_with("text") || (type.empty() && part.find("text") && part.object().size() == 1)) {
    return text_of(part.find(part.find("text") ? "text" : "content"));
  }
  if (auto text = attachment_text(part, at)) return *std::move(text);
  if (type == "refusal") return take(part.text("refusal"));
  if (type == "compaction") {
    return part.find("content") ? text_of(part.find("content"))
                                : leave_out("A summary of earlier messages", "another server encrypted it");
  }
  if (type == "tool_reference") return "[The tool " + take(first_text(part, {"tool_name", "name"})) + " is available.]";
  if (type == "tool_addition" || type == "tool_removal") {
    const auto name =
        first_text(part.within("tool").within("definition"), {"name", "server_name", "mcp_server_name", "type"});
    return "[The tool " + take(name) + (type == "tool_addition" ? " is available.]" : " is no longer available.]");
  }
  return json::serialize(readable(part));
}

/// Empty if the part is something else. A tool's data may have a `type` such as "file" too, but it has no source.
std::optional<std::string> content_reader::attachment_text(const fields& part, const place& at) {
  const std::string_view type = part.text("type");
  const auto has_any = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::any_of(names, [&](std::string_view name) { return part.find(name) != nullptr; });
  };
  const bool has_source =
      has_any({type, "source", "data", "image_url", "audio_url", "video_id", "file_id", "file_data", "file_url"});
  const bool is_bare = part.object().size() == 1 || type.starts_with("input_");
  if (!has_source && !is_bare) return std::nullopt;
  const auto is_about = [&](std::string_view word) { return type.find(word) != type.npos; };
  if (is_about("image") || is_about("screenshot")) {
    const fields source = part.within("source").within("image_url");
    const std::string shown = picture_text(first_text(source, {"url", "data", "image_url", "image"}), at);
    return shown + take(part.text("caption"));
  }
  if (is_about("audio")) return leave_out("A recording");
  if (is_about("video")) return leave_out("A video");
  if (type == "document" || type == "search_result" || type == "container_upload" || type.ends_with("file")) {
    return document_text(part, at);
  }
  return std::nullopt;
}

std::string content_reader::document_text(const fields& part, const place& at) {
  const fields source = part.within("source").within("file");
  std::string text = take(part.text("title"));
  for (const std::string_view line : {source.text("filename"), part.text("source"), part.text("context")}) {
    join(text, take(line), "\n");
  }
  const std::string_view data = first_text(source, {"file_data", "data", "file_url", "url"});
  if (source.find("content")) {
    join(text,
         text_of(source.find("content"), between_blocks,
                 below(at, part.find("content") ? ".content" : ".source.content")),
         "\n");
  } else if (source.text("type") == "text") {
    join(text, take(data), "\n");
  } else if (reads_pictures_ && is_picture_data(data)) {
    join(text, picture_text(data, at), "\n");
  } else if (const auto file = data.empty() ? std::nullopt : attached_text(data, media_type_of(source))) {
    join(text, take(*file), "\n");
  } else {
    join(text, leave_out("A document"), "\n");
  }
  return text;
}

json::object content_reader::readable(const fields& whole, std::initializer_list<std::string_view> skipped) {
  json::object shown;
  for (const auto& [name, value] : whole.object()) {
    if (is_opaque(name) || std::ranges::count(skipped, std::string_view(name)) > 0) continue;
    budget_.spend(prompt_budget::token_bytes + name.size());
    shown[name] = readable_value(value);
  }
  return shown;
}

json::value content_reader::readable_value(const json::value& value) {
  if (const auto* text = value.if_string();
      text && text->starts_with("data:") && text->subview(0, 100).find(";base64,") != text->npos) {
    const auto file = attached_text(*text, "");
    return json::string(file ? take(*file) : leave_out("A file"));
  }
  if (!value.is_structured()) {
    budget_.spend_on(&value);
    return value;
  }
  budget_.spend(prompt_budget::token_bytes);
  if (value.is_object()) {
    const auto text = attachment_text(fields(value), {});
    return text ? json::value(*text) : json::value(readable(fields(value)));
  }
  json::array shown;
  for (const json::value& each : value.get_array()) shown.push_back(readable_value(each));
  return shown;
}

}  // namespace moraine::server
