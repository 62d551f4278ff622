// This process and its surroundings: its program, its threads, its folders and its view of the GPUs.
#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace moraine::detail::os {

/// Call it first in `main`. Windows cannot replace a process's program, so there this one stays behind as a small
/// parent, and the call returns only in its child. The parent starts each replacement, and ends as the last one does.
void prepare_for_replacement();

/// Ask at start: the answer is no longer a path once the file has been replaced.
std::filesystem::path own_program();

/// Runs `program` in place of this process, with no destructor run. `arguments` begin with its name.
[[noreturn]] void replace_process(const std::filesystem::path& program, std::vector<std::string> arguments);

/// Starts the program that `BROWSER` names, or else the user's browser, and does not wait. False if there is none.
bool open_in_browser(const std::string& url);

/// Such as "Linux 6.8.0" or "Windows 10.0.22631".
std::string system_name();

std::optional<std::string> environment_variable(const char* name);

/// Call it before any other thread has started.
void set_environment_variable(const char* name, const std::string& value);

/// Lets the process open as many files and connections as the system allows it, and returns that number.
int raise_descriptor_limit();

/// Gives the system the heap's free pages, which the allocator would keep for later.
void trim_heap();

/// How long the calling thread has run on a CPU.
std::chrono::nanoseconds thread_time();

/// Where the user's programs keep what they can make again. Empty for a user with no home.
std::optional<std::filesystem::path> user_cache_folder();

/// `XDG_CACHE_HOME`, or `.cache` in the user's home: where Hugging Face's tools look, on Windows too.
std::optional<std::filesystem::path> xdg_cache_folder();

/// The file of the certificates that the system trusts. Nothing on Windows, whose own store libcurl asks.
std::optional<std::filesystem::path> certificate_file();

/// Prepares a socket for listening: a port that was just left is free at once, and no other program can share it.
void claim_port(std::uintptr_t socket);

/// One field of a local time. `code` is as for the GNU `strftime`, such as "%-d".
std::string local_time_field(std::time_t time, const std::string& code);

/// While one exists, Windows ends short waits on time and not at its next tick of 15.6 ms, and does not slow the
/// process down to save power when its window is hidden. Linux does neither.
class full_speed {
 public:
  full_speed();
  full_speed(const full_speed&) = delete;
  full_speed& operator=(const full_speed&) = delete;
  ~full_speed();  // NOLINT(performance-trivially-destructible): it is not on Windows.
};

/// The root of each Windows drive, by its capital letter. Linux has them only under WSL.
std::map<char, std::filesystem::path> windows_drives(const std::filesystem::path& mount_table = "/proc/mounts");

/// Makes CUDA number the GPUs as nvidia-smi does, not fastest first. Call it before CUDA or any thread has started.
void number_gpus_by_bus();

}  // namespace moraine::detail::os
