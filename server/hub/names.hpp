// The names of models and of their files, and their sizes.
#pragma once

#include <algorithm>
#include <filesystem>
#include <format>
#include <optional>
#include <string>
#include <string_view>

#include "hub/catalogue.hpp"
#include "moraine/core/error.hpp"
#include "moraine/core/quote.hpp"

namespace moraine::server::hub {

namespace fs = std::filesystem;
using detail::message;

inline std::string lower(std::string_view text) {
  std::string changed(text);
  for (char& letter : changed) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return changed;
}

/// On Windows these name a device in every folder, whatever follows their dot.
inline bool is_device_name(std::string_view name) {
  std::string stem = lower(name.substr(0, name.find('.')));
  if (stem.size() == 4 && stem.back() >= '0' && stem.back() <= '9') stem.back() = '#';
  return stem == "con" || stem == "prn" || stem == "aux" || stem == "nul" || stem == "com#" || stem == "lpt#";
}

/// With '_' for all that could leave a folder, hide a file, drive a terminal or need quoting in a shell.
inline std::string plain_name(std::string_view text) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.+-";
  constexpr std::size_t most = 200;  // Leaves room for a suffix within a file system's 255.
  std::string name(text.substr(0, most));
  for (char& letter : name) letter = allowed.find(letter) == allowed.npos ? '_' : letter;
  if (name.empty() || name.front() == '.') name.replace(0, 1, "_");
  return name;
}

/// A plain name that is a file's of its own on Windows too, which drops a last dot.
inline std::string file_name(std::string_view text) {
  std::string name = plain_name(text);
  if (name.back() == '.') name.back() = '_';
  return is_device_name(name) ? '_' + name : name;
}

inline bool is_plain(std::string_view text) { return text == plain_name(text); }

inline bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

/// Nothing if there is no regular file.
inline std::optional<std::uint64_t> size_of(const fs::path& path) {
  std::error_code absent;
  const std::uint64_t size = file_size(path, absent);
  return absent ? std::nullopt : std::optional(size);
}

/// In powers of 1,000, as the hub gives them.
inline std::string in_units(std::uint64_t bytes) {
  if (bytes >= 999'500'000) return std::format("{:.1f} GB", bytes / 1e9);
  return bytes >= 999'500 ? std::format("{:.0f} MB", bytes / 1e6) : std::format("{} kB", (bytes + 999) / 1000);
}

struct model_name {
  std::string repository;
  std::string quant;  ///< May be empty.
  const catalogue_entry* pinned = nullptr;
};

/// A name from the catalogue, or ORG/REPO[:QUANT], perhaps as the address of its page.
inline std::optional<model_name> parse_model_name(std::string_view text) {
  if (const auto* entry = find_entry(&catalogue_entry::name, text)) {
    return model_name{std::string(entry->repository), std::string(entry->quant), entry};
  }
  for (const std::string_view prefix : {"https://", "huggingface.co/", "hf.co/"}) {
    if (text.starts_with(prefix)) text.remove_prefix(prefix.size());
  }
  const std::size_t colon = text.find(':');
  std::string_view repository = text.substr(0, colon);
  if (repository.ends_with('/')) repository.remove_suffix(1);
  const std::string_view quant = colon == text.npos ? "" : text.substr(colon + 1);
  const std::size_t slash = repository.find('/');
  if (slash == text.npos || !is_plain(repository.substr(0, slash)) || !is_plain(repository.substr(slash + 1)) ||
      (colon != text.npos && !is_plain(quant))) {
    return std::nullopt;
  }
  return model_name{std::string(repository), std::string(quant)};
}

}  // namespace moraine::server::hub
