// Finds out from their headers whether files will be of use, before their weights are downloaded.
#pragma once

#include <cstring>
#include <deque>

#include "hub/download.hpp"
#include "moraine/convert/convert.hpp"
#include "moraine/model/summary.hpp"

namespace moraine::server::hub {

using detail::os::file_sizes;

/// The starts of files, in a folder that lasts as long as this object.
class file_starts {
 public:
  explicit file_starts(fs::path folder) : folder_(std::move(folder)) {}
  file_starts(const file_starts&) = delete;
  file_starts& operator=(const file_starts&) = delete;
  ~file_starts() {
    std::error_code ignored;
    remove_all(folder_, ignored);
  }

  void add(download& each, std::uint64_t real_bytes) {
    if (sizes_.empty()) {
      remove_all(folder_);
      create_directory(folder_);
    }
    const std::string start = each.peek(real_bytes);
    detail::os::growing_file(folder_ / each.file().name).append(std::as_bytes(std::span(start)));
    sizes_[each.file().name] = each.file().size;
  }

  /// Where `check` throws `unsupported`, the message gets `verdict` in front and loses this folder's name.
  void use(const std::string& verdict, const std::function<void(const fs::path&, const file_sizes&)>& check) const {
    try {
      check(folder_, sizes_);
    } catch (const unsupported& refusal) {
      std::string cause = boost::replace_all_copy(std::string(refusal.what()), (folder_ / "").string(), "");
      boost::replace_all(cause, folder_.string() + ": ", "");
      throw unsupported(verdict + cause);
    }
  }

 private:
  fs::path folder_;
  file_sizes sizes_;
};

/// Makes the converter's checks. The files other than safetensors must have been finished.
inline void try_converting(std::deque<download>& files, format_id type, const fs::path& work,
                           const std::string& verdict) {
  file_starts starts(work / "trial");
  for (download& each : files) {
    std::uint64_t real_bytes = each.file().size;
    if (each.file().name.ends_with(".safetensors")) {
      std::uint64_t header = 0;
      const std::string start = each.peek(sizeof header);
      std::memcpy(&header, start.data(), start.size());
      real_bytes = sizeof header + (header <= client::most_text_bytes ? header : 0);
    }
    starts.add(each, real_bytes);
  }
  starts.use(verdict, [&](const fs::path& folder, const file_sizes& sizes) {
    try {
      check_checkpoint(folder, type, sizes);
    } catch (const damaged_file& fault) {
      throw unsupported(fault.what());
    }
  });
}

/// Refuses an architecture or a format that Moraine lacks.
inline void try_loading(std::deque<download>& shards, const fs::path& work, const std::string& verdict) {
  constexpr std::uint64_t header_bytes = 16 * detail::mib;  // Flash-Next's takes 11 MB.
  file_starts starts(work / "trial");
  for (download& each : shards) starts.add(each, &each == &shards.front() ? header_bytes : detail::mib);
  starts.use(verdict, [&](const fs::path& folder, const file_sizes& sizes) {
    try {
      check_model(gguf::model(folder / shards.front().file().name, sizes));
    } catch (const damaged_file&) {
      return;  // Its header may be longer than what was read.
    }
  });
}

}  // namespace moraine::server::hub
