// Hugging Face's API: what a repository holds, and the bytes of its files.
#pragma once

#include <boost/algorithm/string/replace.hpp>
#include <ranges>
#include <vector>

#include "hub/http.hpp"
#include "hub/token.hpp"
#include "moraine/core/json.hpp"
#include "options/values.hpp"

namespace moraine::server::hub {

struct remote_file {
  std::string repository, revision, path;
  std::uint64_t size = 0;
  std::string id;    ///< SHA-256 of a large file; Git's SHA-1 of a small one. Empty if the hub withholds it.
  std::string name;  ///< In the store: plain, and without a folder.
};

struct repository {
  std::string name, revision;
  std::string licence;  ///< Safe to print.
  bool gated = false;
  std::vector<remote_file> files;

  const remote_file* find(std::string_view path) const {
    const auto found = std::ranges::find(files, path, &remote_file::path);
    return found == files.end() ? nullptr : &*found;
  }
};

class client {
 public:
  static constexpr std::uint64_t most_text_bytes = 64 * detail::mib;

  explicit client(terminal& user) : user_(user) {}

  /// An empty revision is the newest.
  repository describe(const std::string& name, std::string_view revision) {
    const std::string api = message(endpoint_, "/api/models/", name);
    const json_document reply(name + "'s description",
                              get_text(message(api, "/revision/", revision.empty() ? "main" : revision), name));
    const json_field info = reply.root();
    repository found{name, info["sha"].text(), licence_in(info["cardData"]), info["gated"].is_text(), {}};
    if (!is_hex(found.revision, 40)) info["sha"].fail("must be a commit's hash");

    // Of the next page's address only the query is used: a mirror may name the hub, which must not get the token.
    std::string query = "?recursive=true";
    for (int pages = 0; !query.empty(); ++pages) {
      if (pages == most_pages) throw unsupported(message(name, ": its files fill more than ", most_pages, " pages"));
      const json_document page(name + "'s list of files",
                               get_text(message(api, "/tree/", found.revision, query), name));
      for (const json_field& entry : page.root().items()) add_file(found, entry);
      query = next_query(http_.header("Link"));
    }
    return found;
  }

  /// Hands over the bytes from `begin` to `end`, each once and in order, over as many connections as it takes.
  void fetch(const remote_file& file, std::uint64_t begin, std::uint64_t end,
             const std::function<void(std::string_view)>& take) {
    std::string url = message(endpoint_, "/", file.repository, "/resolve/", file.revision);
    for (const auto part : std::views::split(file.path, '/'))
      url += '/' + http_client::escape({part.begin(), part.end()});

    for (int failures = 0; begin < end;) {
      const std::uint64_t before = begin, until = std::min(end, begin + most_range_bytes);
      const std::string range = message(begin, "-", until - 1);
      const http_reply reply = http_.get(url, range, [&](std::uint64_t offset, std::string_view bytes) {
        if (offset > begin) return false;
        // A server that ignores the range starts again, and goes on past the end.
        const std::string_view fresh = bytes.substr(std::min<std::uint64_t>(begin - offset, bytes.size()), end - begin);
        if (!fresh.empty()) take(fresh);
        begin += fresh.size();
        return offset + bytes.size() <= end;
      });
      failures = begin > before ? 0 : failures + 1;
      if (begin < until) wait_or_give_up(reply, failures, file.repository, file.name);
    }
  }

  std::string page_of(const std::string& repository) const { return shown_endpoint() + '/' + repository; }

  [[noreturn]] void refuse_gated(const std::string& repository) const {
    throw error(message(repository, " is gated: ask for access at ", page_of(repository), ", and set HF_TOKEN to ",
                        "a token of that account, or use `hf auth login`",
                        token_.secret.empty() ? "" : "; " + token_.source + " has no access"));
  }

 private:
  static constexpr int most_pages = 100, most_failures = 5, longest_wait = 60, usual_patience = 30;
  static constexpr std::uint64_t most_range_bytes = detail::gib;  // The hub's CDN refuses a very large file as a whole.
  static constexpr std::int64_t most_file_bytes = std::int64_t{1} << 44;

  static std::string read_endpoint() {
    std::string url = environment("HF_ENDPOINT", "https://huggingface.co");
    url.erase(url.find_last_not_of("/ \r\n") + 1);
    if (!url.starts_with("https://") && !url.starts_with("http://")) {
      throw error("HF_ENDPOINT: expected an address that starts with https:// or http://");
    }
    return url;
  }

  static seconds read_patience() {
    const auto given = parse_number<0.1, 1e6>(environment("HF_HUB_DOWNLOAD_TIMEOUT", message(usual_patience)));
    if (!given) throw error("HF_HUB_DOWNLOAD_TIMEOUT: expected seconds, from 0.1 to 1000000");
    return seconds(*given);
  }

  /// From `<URL>; rel="next"`, which may stand among other links.
  static std::string next_query(std::string_view links) {
    const std::size_t relation = std::min(links.find("rel=\"next\""), links.find("rel=next"));
    if (relation == links.npos) return "";
    links = links.substr(0, links.rfind('>', relation));
    const std::size_t query = links.find('?', links.rfind('<'));
    if (query == links.npos) throw error("the hub's link to the next page of files has no query");
    return std::string(links.substr(query));
  }

  static void add_file(repository& to, const json_field& entry) {
    if (entry["type"].text() != "file") return;
    const std::string path = entry["path"].text();
    // No Git tree has such a path, and its address would be that of another file.
    for (const std::string_view part : {"//", "/./", "/../"}) {
      if (('/' + path + '/').find(part) != path.npos) return;
    }
    std::string id = (entry["lfs"] ? entry["lfs"] : entry)["oid"].text_or("");
    if (!is_hex(id, entry["lfs"] ? 64 : 40)) id.clear();
    const auto size = static_cast<std::uint64_t>(entry["size"].integer(0, most_file_bytes));
    to.files.push_back({to.name, to.revision, path, size, id, file_name(path.substr(path.rfind('/') + 1))});
  }

  std::string licence_in(const json_field& card) const {
    std::string words;
    for (const char* key : {"license", "license_name", "license_link"}) {
      for (const json_field& each : card[key].is_list() ? card[key].items() : std::vector{card[key]}) {
        if (each.is_text() && each.text() != "other" && words.size() < 300) {
          words += (words.empty() ? "" : ", ") + shown(each.text());
        }
      }
    }
    return words.empty() ? "not stated" : words;
  }

  /// The hub's words, without what could drive a terminal or give the token away.
  std::string shown(std::string text) const {
    if (!token_.secret.empty()) boost::replace_all(text, token_.secret, "[HF_TOKEN]");
    const std::string quoted = detail::quote(text);
    return quoted.substr(1, quoted.size() - 2);
  }

  /// Without a mirror's password.
  std::string shown_endpoint() const {
    const std::size_t host = endpoint_.find("//") + 2, at = endpoint_.rfind('@');
    return at == endpoint_.npos ? endpoint_ : endpoint_.substr(0, host) + endpoint_.substr(at + 1);
  }

  std::string get_text(const std::string& url, const std::string& repository) {
    for (int failures = 1;; ++failures) {
      std::string text;
      const http_reply reply = http_.get(url, "", [&](std::uint64_t /*offset*/, std::string_view bytes) {
        text += bytes;
        if (text.size() <= most_text_bytes) return true;
        throw unsupported(message(repository, ": the hub's reply is over ", most_text_bytes / detail::mib, " MiB"));
      });
      answered_ = answered_ || reply.status != 0;
      if (reply.status == 200 && reply.trouble.empty()) return text;
      wait_or_give_up(reply, failures, repository, "its description");
    }
  }

  [[noreturn]] void refuse(long status, const std::string& repository, const std::string& what) const {
    const std::string code = http_.header("X-Error-Code"), reason = shown(http_.header("X-Error-Message"));
    const std::string detail = message(" (HTTP ", status, reason.empty() ? "" : ": ", reason, ")");
    if (code == "GatedRepo") refuse_gated(repository);
    if (code == "RevisionNotFound") throw error(message(repository, ": the hub no longer has that revision", detail));
    if (code == "EntryNotFound" || (status != 401 && status != 404)) {
      throw error(message(repository, ": the hub refused ", what, detail));
    }
    throw error(message(repository, ": not found at ", shown_endpoint(), ", or private and ",
                        token_.secret.empty() ? "in need of HF_TOKEN" : "closed to " + token_.source, detail));
  }

  /// `failures` is how many attempts in a row have brought nothing.
  void wait_or_give_up(const http_reply& reply, int failures, const std::string& repository, const std::string& what) {
    if (!answered_) throw error(message("cannot reach ", shown_endpoint(), ": ", shown(reply.trouble)));
    std::string cause = reply.trouble.empty() ? "the reply lacked some of the bytes" : shown(reply.trouble);
    seconds wait = std::min(patience_ / usual_patience, seconds(1)) * ((1 << failures) / 2);
    if (reply.status == 429) {
      auto reset = number_after(http_.header("RateLimit"), ";t=");
      if (!reset) reset = number_after(http_.header("Retry-After"), "");
      if (reset > longest_wait || failures > most_failures) {
        throw error(message(repository, ": the hub's rate limit is reached; try again ",
                            reset ? message("in ", *reset, " s") : "later",
                            token_.secret.empty() ? ", or set HF_TOKEN for a higher limit" : ""));
      }
      cause = "the hub's rate limit is reached";
      wait = std::max(wait, seconds(reset.value_or(0)));
    } else if (reply.status >= 500 || reply.status == 408) {
      cause = message("HTTP ", reply.status);
    } else if (reply.status >= 400) {
      refuse(reply.status, repository, what);
    }
    if (failures > most_failures) {
      throw error(
          message(repository, ": could not get ", what, ": ", cause, "; the same command carries on from here"));
    }
    user_.say(std::format("note: {}; trying again in {:.0f} s", cause, wait.count()));
    user_.pause(wait);
  }

  terminal& user_;
  std::string endpoint_ = read_endpoint();
  access_token token_ = access_token::find(user_, endpoint_);
  seconds patience_ = read_patience();
  http_client http_{user_, token_.secret, patience_, endpoint_.starts_with("https://")};
  bool answered_ = false;  ///< Until then a failure is a wrong address or no network, which waiting would not mend.
};

}  // namespace moraine::server::hub
