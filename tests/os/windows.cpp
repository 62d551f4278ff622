// What Windows does and Wine does not. Each test has stand-ins for the calls that differ.
#include <winsock2.h>
// These need winsock2.h before them.
#include <windows.h>

#include <csignal>
#include <mutex>
#include <set>
#include <thread>

#include "moraine/os/graphics.hpp"
#include "moraine/os/memory.hpp"
#include "moraine/os/process.hpp"
#include "moraine/os/signals.hpp"
#include "moraine/os/terminal.hpp"
#include "moraine/os/topology.hpp"
#include "os/samples.hpp"
#include "support/stand_in.hpp"
#include "support/system.hpp"
#include "windows/stand_in_dxgi.hpp"

using namespace moraine;
using namespace moraine::detail;
using namespace moraine::test;
using namespace std::chrono_literals;

bool moraine::test::can_read_directly(const os::file& from) { return from.open_direct().get() >= 0; }

namespace {

BOOL refuse(DWORD cause) {
  ::SetLastError(cause);
  return FALSE;
}

struct guarded_folder : scratch_folder {
  guarded_folder() { guards_open_files = true; }
  ~guarded_folder() { guards_open_files = false; }
};

/// Holds a file for a while, and lets others do nothing but read it.
std::jthread scan(const std::filesystem::path& path, std::chrono::milliseconds time) {
  const HANDLE held = ::CreateFileW(path.c_str(), FILE_READ_DATA, FILE_SHARE_READ, nullptr, OPEN_EXISTING, 0, nullptr);
  BOOST_REQUIRE(held != INVALID_HANDLE_VALUE);
  return std::jthread([=](const std::stop_token& stop) {
    for (auto left = time; left > 0ms && !stop.stop_requested(); left -= 10ms) std::this_thread::sleep_for(10ms);
    ::CloseHandle(held);
  });
}

struct core {
  int kind, group;
  KAFFINITY cpus;
};

std::vector<int> cores_of(const std::vector<core>& machine, DWORD_PTR allowed = ~DWORD_PTR{0}) {
  MORAINE_STAND_IN(GetLogicalProcessorInformationEx, [&](const auto&, auto, auto* records, DWORD* size) {
    *size = machine.size() * sizeof *records;
    if (!records) return refuse(ERROR_INSUFFICIENT_BUFFER);
    for (const auto& [kind, group, cpus] : machine) {
      records->Size = sizeof *records;
      records->Processor.EfficiencyClass = kind;
      records->Processor.GroupMask[0].Group = group;
      records++->Processor.GroupMask[0].Mask = cpus;
    }
    return TRUE;
  });
  MORAINE_STAND_IN(GetProcessAffinityMask, [&](const auto&, HANDLE, DWORD_PTR* own, DWORD_PTR* all) {
    *own = allowed, *all = ~DWORD_PTR{0};
    return TRUE;
  });
  return os::usable_cores();
}

/// Performance cores with two threads each, and then efficiency cores.
std::vector<core> hybrid(int fast, int slow) {
  std::vector<core> machine;
  machine.reserve(fast + slow);
  for (int i = 0; i < slow; ++i) machine.push_back({0, 0, KAFFINITY{1} << (2 * fast + i)});
  for (int i = 0; i < fast; ++i) machine.push_back({1, 0, KAFFINITY{3} << 2 * i});
  return machine;
}

/// Collects the handlers of a console's events.
struct mock_console {
  std::vector<PHANDLER_ROUTINE> handlers;
  stand_in<decltype(::SetConsoleCtrlHandler)> setting{"SetConsoleCtrlHandler",
                                                      [this](const auto&, auto handler, BOOL add) {
                                                        add ? handlers.push_back(handler) : handlers.pop_back();
                                                        return TRUE;
                                                      }};

  /// Whether the process lives on.
  bool send(DWORD event) const { return handlers.back()(event); }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(ntfs, random_file)

BOOST_AUTO_TEST_CASE(a_model_is_only_opened_for_direct_reads_and_those_are_aligned) {
  std::atomic<int> cached = 0, reads = 0, crooked = 0;
  MORAINE_STAND_IN(CreateFileW, [&](const auto& real, LPCWSTR name, DWORD access, DWORD sharing, auto* security,
                                    DWORD making, DWORD flags, HANDLE like) {
    cached += (access & GENERIC_READ) != 0 && (flags & FILE_FLAG_NO_BUFFERING) == 0;
    return real(name, access, sharing, security, making, flags, like);
  });
  MORAINE_STAND_IN(ReOpenFile, [&](const auto& real, HANDLE open, DWORD access, DWORD sharing, DWORD flags) {
    cached += (flags & FILE_FLAG_NO_BUFFERING) == 0;
    return real(open, access, sharing, flags);
  });
  MORAINE_STAND_IN(ReadFile, [&](const auto& real, HANDLE from, void* into, DWORD size, DWORD* got, OVERLAPPED* place) {
    ++reads;
    const DWORD offset = place ? place->Offset : ::SetFilePointer(from, 0, nullptr, FILE_CURRENT);
    if ((reinterpret_cast<std::uintptr_t>(into) | size | offset) % 4096 == 0) return real(from, into, size, got, place);
    ++crooked;
    return refuse(ERROR_INVALID_PARAMETER);
  });
  const os::file file(path() / "random");
  BOOST_TEST((os::is_readable(file.path()) && !file.is_outdated() && !os::reads_are_cached()));
  for (const std::uint64_t buffer_bytes : {std::uint64_t{0}, 16 * mib}) {
    os::read_queue queue(buffer_bytes);
    const std::uint64_t total = check_batch(queue, file);
    BOOST_TEST(queue.direct_bytes() == (buffer_bytes > 0 ? total : 0));
  }
  std::array<std::byte, 90> row{};
  os::short_reader(file).read_at(4090, row);
  BOOST_TEST(cached == 0);
  BOOST_TEST(crooked == 0);
  BOOST_TEST(reads > 300);
}

BOOST_AUTO_TEST_CASE(a_file_system_without_direct_reads_is_read_plainly) {
  MORAINE_STAND_IN(CreateFileW, [&](const auto& real, LPCWSTR name, DWORD access, DWORD sharing, auto* security,
                                    DWORD making, DWORD flags, HANDLE like) {
    if ((flags & FILE_FLAG_NO_BUFFERING) == 0) return real(name, access, sharing, security, making, flags, like);
    return refuse(ERROR_INVALID_PARAMETER), INVALID_HANDLE_VALUE;
  });
  MORAINE_STAND_IN(ReOpenFile,
                   [](const auto&, auto...) { return refuse(ERROR_INVALID_PARAMETER), INVALID_HANDLE_VALUE; });
  os::read_queue queue(16 * mib);
  check_batch(queue, os::file(path() / "random"));
  BOOST_TEST((queue.direct_bytes() == 0U && os::is_readable(path() / "random")));
}

BOOST_AUTO_TEST_CASE(many_short_reads_are_started_by_two_threads) {
  std::mutex mutex;
  std::set<DWORD> threads;
  MORAINE_STAND_IN(ReadFile, [&](const auto& real, auto... arguments) {
    const std::scoped_lock lock(mutex);
    threads.insert(::GetCurrentThreadId());
    return real(arguments...);
  });
  const os::file file(path() / "random");
  constexpr std::size_t row = 90, rows = 2048;
  std::string got(rows * row, '#');
  std::vector<os::read_queue::request> requests;
  requests.reserve(rows);
  for (std::size_t i = 0; i < rows; ++i)
    requests.push_back({&file, i * row, std::as_writable_bytes(std::span(got).subspan(i * row, row))});
  os::read_queue queue(16 * mib);
  queue.read(requests);
  BOOST_TEST((got == bytes.substr(0, got.size()) && queue.direct_bytes() == got.size()));
  BOOST_TEST(threads.size() == 2U);
}

BOOST_AUTO_TEST_CASE(a_disk_that_fails_is_named_and_the_queue_carries_on) {
  const os::file file(path() / "random");
  os::read_queue queue(16 * mib);
  {
    MORAINE_STAND_IN(ReadFile, [](const auto&, auto...) { return refuse(ERROR_CRC); });
    check_refused<os::file_error>([&] { check_batch(queue, file); }, {"random", "cannot read"});
  }
  check_batch(queue, file);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(sharing, guarded_folder)

BOOST_AUTO_TEST_CASE(nobody_writes_to_a_file_in_use_but_it_can_be_moved) {
  replace_file(path() / "model", "weights");
  const os::file file(path() / "model");
  BOOST_CHECK_THROW(write_file(path() / "model", "others"), std::runtime_error);
  os::move_file(path() / "model", path() / "moved");
  std::string text(7, '#');
  file.read_at(0, std::as_writable_bytes(std::span(text)));
  BOOST_TEST(text == "weights");
}

BOOST_AUTO_TEST_CASE(a_virus_scanner_is_waited_for) {
  for (const char* name : {"out", "out.partial", "new"}) write_file(path() / name, "old");
  const auto first = scan(path() / "out.partial", 100ms), second = scan(path() / "out", 300ms);
  replace_file(path() / "out", "newer");
  BOOST_TEST(read_file(path() / "out") == "newer");
  const auto third = scan(path() / "new", 100ms);
  os::move_file(path() / "new", path() / "out");
  BOOST_TEST((read_file(path() / "out") == "old" && !exists(path() / "new")));
}

BOOST_AUTO_TEST_CASE(a_file_that_stays_held_is_left_as_it_was) {
  write_file(path() / "out", "old");
  const auto holder = scan(path() / "out", 1h);
  check_refused<os::file_error>([&] { replace_file(path() / "out", "new"); }, {"out", "cannot write"});
  BOOST_TEST((read_file(path() / "out") == "old" && !exists(path() / "out.partial")));
}

BOOST_AUTO_TEST_CASE(a_full_disk_leaves_the_old_file) {
  write_file(path() / "out", "old");
  {
    MORAINE_STAND_IN(WriteFile, [](const auto&, auto...) { return refuse(ERROR_DISK_FULL); });
    check_refused<os::file_error>([&] { replace_file(path() / "out", "new"); }, {"out", "No space left"});
  }
  BOOST_TEST((read_file(path() / "out") == "old" && !exists(path() / "out.partial")));
}

BOOST_AUTO_TEST_CASE(only_regular_files_open) {
  write_file(path() / "input", "old");
  check_refused<error>([&] { os::file{path() / "absent"}; }, {"absent", "No such file"});
  check_refused<error>([&] { os::file{path()}; }, {"is a folder"});
  check_refused<error>([&] { os::file{"NUL"}; }, {"not a regular file"});
  check_refused<error>([&] { os::output_file{"NUL"}; }, {"not a regular file"});
  check_refused<os::file_error>([&] { os::create_private_folders(path() / "input/c"); }, {"input", "Not a directory"});
  const os::input_guard inputs;
  BOOST_TEST(os::file(path() / "input").size() == 3U);
  check_refused<error>([&] { replace_file(path() / "INPUT", "new"); }, {"one of the inputs"});
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(budgets)

BOOST_AUTO_TEST_CASE(a_small_page_file_bounds_what_can_be_had) {
  MORAINE_STAND_IN(GlobalMemoryStatusEx, [](const auto&, MEMORYSTATUSEX* status) {
    status->ullTotalPhys = 32 * gib, status->ullAvailPhys = 20 * gib, status->ullAvailPageFile = 23 * gib;
    return TRUE;
  });
  BOOST_TEST((os::free_ram_bytes() == 20 * gib && os::most_ram_bytes() == 23 * gib));
  BOOST_TEST(os::free_commit_bytes().value() == 23 * gib);
  const auto limit = take_address_space(mib);
  check_refused<does_not_fit>([] { os::pages{4 * mib}; }, {"4 MiB", "page file"});
}

BOOST_AUTO_TEST_CASE(large_pages_are_tried_only_with_the_right_and_may_fail) {
  for (const bool has_right : {false, true}) {
    int tries = 0;
    MORAINE_STAND_IN(AdjustTokenPrivileges, [&](const auto&, auto...) {
      ::SetLastError(has_right ? ERROR_SUCCESS : ERROR_NOT_ALL_ASSIGNED);
      return TRUE;
    });
    MORAINE_STAND_IN(VirtualAlloc, [&](const auto& real, void* address, SIZE_T size, DWORD kind, DWORD protection) {
      tries += (kind & MEM_LARGE_PAGES) != 0;
      return (kind & MEM_LARGE_PAGES) != 0 ? nullptr : real(address, size, kind, protection);
    });
    const os::pages block(64 * mib);
    BOOST_TEST((block.data()[64 * mib - 1] == std::byte{0} && tries == (has_right ? 1 : 0)));
  }
}

BOOST_AUTO_TEST_CASE(a_cards_budgets_are_those_of_its_adapter) {
  stand_in_dxgi cards({{.luid = 7, .local = {gib, 0}, .shared = {2 * gib, 0}, .has_output = false},
                       {.luid = 9, .local = {11 * gib, 3 * mib}, .shared = {16 * gib, 5 * mib}, .has_output = true}});
  static stand_in_dxgi* factory = &cards;
  MORAINE_STAND_IN(GetProcAddress, [](const auto&, HMODULE, LPCSTR) {
    constexpr auto create = +[](REFIID, void** made) { return *made = factory, S_OK; };
    return reinterpret_cast<FARPROC>(reinterpret_cast<void (*)()>(create));
  });
  MORAINE_STAND_IN(LoadLibraryExW, [](const auto&, auto...) { return ::GetModuleHandleW(nullptr); });
  MORAINE_STAND_IN(RegGetValueW, [](const auto&, HKEY, LPCWSTR, LPCWSTR, DWORD, DWORD*, void* mode, DWORD*) {
    return *static_cast<DWORD*>(mode) = 2, LSTATUS{ERROR_SUCCESS};
  });
  const os::adapter_memory found = os::adapter_memory_of({9}).value();
  BOOST_TEST((found.local_budget == 11 * gib && found.local_used == 3 * mib && found.drives_display));
  BOOST_TEST((found.shared_budget == 16 * gib && found.shared_used == 5 * mib && os::hardware_scheduling() == true));
  BOOST_TEST((!os::adapter_memory_of({7})->drives_display && !os::adapter_memory_of({8})));
  BOOST_TEST(cards.held() == 0);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(processors)

BOOST_AUTO_TEST_CASE(efficiency_cores_count_only_beside_few_others) {
  BOOST_TEST(cores_of(hybrid(8, 8)) == (std::vector{0, 2, 4, 6, 8, 10, 12, 14}));
  BOOST_TEST(cores_of(hybrid(2, 4)) == (std::vector{0, 2, 4, 5, 6, 7}));
  BOOST_TEST(cores_of(hybrid(8, 8), 0x3000E) == (std::vector{1, 2, 16, 17}));
}

BOOST_AUTO_TEST_CASE(cpus_beyond_64_are_in_groups) {
  BOOST_TEST(cores_of({{0, 0, 3}, {0, 1, 12}, {0, 2, KAFFINITY{1} << 63}}) == (std::vector{0, 66, 191}));
  BOOST_TEST(os::pin_this_thread(-1) == false);
  std::thread([] { BOOST_TEST(os::pin_this_thread(os::usable_cores().back())); }).join();
  GROUP_AFFINITY asked{};
  MORAINE_STAND_IN(SetThreadGroupAffinity,
                   [&](const auto&, HANDLE, auto* wanted, auto*) { return asked = *wanted, TRUE; });
  BOOST_TEST((os::pin_this_thread(66) && asked.Group == 1 && asked.Mask == 4U));
}

BOOST_AUTO_TEST_CASE(work_gets_fine_timers_and_no_throttling) {
  static int periods = 0;
  static ULONG never_throttled = 0;
  MORAINE_STAND_IN(GetProcAddress, [](const auto&, HMODULE, const std::string& name) {
    constexpr auto begin = +[](UINT) { return ++periods; }, end = +[](UINT) { return --periods; };
    constexpr auto throttle = +[](HANDLE, int, PROCESS_POWER_THROTTLING_STATE* state, DWORD) {
      return never_throttled = state->ControlMask & ~state->StateMask;
    };
    void* timer = reinterpret_cast<void*>(name == "timeBeginPeriod" ? begin : end);
    return reinterpret_cast<FARPROC>(name.starts_with("time") ? timer : reinterpret_cast<void*>(throttle));
  });
  {
    const os::full_speed busy;
    BOOST_TEST((periods == 1 && never_throttled == 5U));
  }
  BOOST_TEST(periods == 0);
}

BOOST_AUTO_TEST_CASE(the_steady_clock_is_the_performance_counter) {
  MORAINE_STAND_IN(QueryPerformanceCounter, [](const auto&, LARGE_INTEGER* count) {
    LARGE_INTEGER rate{};
    ::QueryPerformanceFrequency(&rate);
    count->QuadPart = rate.QuadPart * 400 * 24 * 3600 + rate.QuadPart / 2;
    return TRUE;
  });
  BOOST_CHECK(std::chrono::steady_clock::now().time_since_epoch() == std::chrono::days(400) + 500ms);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(console, mock_console)

BOOST_AUTO_TEST_CASE(a_watch_tells_ctrl_c_from_a_request_to_end) {
  {
    const os::interrupt_watch watch;
    BOOST_TEST((send(CTRL_C_EVENT) && watch.raised() && !watch.must_end() && !send(CTRL_C_EVENT)));
  }
  os::interrupt_watch watch(os::interrupt_watch::again::counts);
  BOOST_TEST((!watch.raised() && send(CTRL_C_EVENT) && send(CTRL_C_EVENT) && send(CTRL_LOGOFF_EVENT)));
  watch.carry_on();
  BOOST_TEST((!watch.raised() && send(CTRL_BREAK_EVENT) && watch.must_end() && !send(CTRL_BREAK_EVENT)));
  BOOST_TEST(handlers.size() == 1U);
}

BOOST_AUTO_TEST_CASE(a_closing_window_stops_a_server_and_waits_for_it) {
  static int stops = 0;
  std::vector<DWORD> waits;
  MORAINE_STAND_IN(Sleep, [&](const auto&, DWORD time) { waits.push_back(time); });
  std::signal(SIGTERM, [](int) { ++stops; });
  os::stop_on_hangup();
  BOOST_TEST((!send(CTRL_C_EVENT) && send(CTRL_LOGOFF_EVENT) && stops == 0));
  BOOST_TEST((send(CTRL_CLOSE_EVENT) && stops == 1 && waits == std::vector<DWORD>{INFINITE}));
}

BOOST_AUTO_TEST_CASE(text_passes_as_utf16_and_a_double_click_is_known) {
  std::wstring shown, typed = L"привет \U0001F5FB\r\n";
  DWORD processes = 1;
  MORAINE_STAND_IN(GetConsoleMode, [](const auto&, HANDLE, DWORD*) { return TRUE; });
  MORAINE_STAND_IN(GetConsoleProcessList, [&](const auto&, DWORD*, DWORD) { return processes; });
  MORAINE_STAND_IN(WriteConsoleW, [&](const auto&, HANDLE, const void* text, DWORD, DWORD* put, void*) {
    shown += *static_cast<const wchar_t*>(text);
    return static_cast<BOOL>(*put = 1);
  });
  MORAINE_STAND_IN(ReadConsoleW, [&](const auto&, HANDLE, void* into, DWORD room, DWORD* got, void*) {
    *got = typed.copy(static_cast<wchar_t*>(into), room);
    return TRUE;
  });
  BOOST_TEST((!os::write_to(os::stream::output, "模型 é\n") && shown == L"模型 é\n"));
  BOOST_TEST(os::read_input() == "привет \U0001F5FB\n");
  for (const wchar_t* end : {L"\x04", L"\x1a\r\n"}) BOOST_TEST((typed = end, os::read_input().empty()));
  BOOST_TEST(os::owns_terminal());
  processes = 2;
  BOOST_TEST(!os::owns_terminal());
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_CASE(a_thread_does_not_end_before_its_maker_has_its_handle) {
  static DWORD waited = 0;
  MORAINE_STAND_IN(ResumeThread, [](const auto& real, HANDLE thread) {
    const DWORD suspensions = real(thread);
    waited = ::WaitForSingleObject(thread, 200);
    return suspensions;
  });
  std::thread([] {}).join();
  BOOST_TEST(waited == DWORD{WAIT_TIMEOUT});
}

BOOST_AUTO_TEST_CASE(no_other_program_can_share_a_port) {
  std::vector<int> options;
  MORAINE_STAND_IN(setsockopt, [&](const auto&, SOCKET, int, int option, const char*, int) {
    options.push_back(option);
    return 0;
  });
  os::claim_port(4);
  BOOST_TEST(options == std::vector<int>{SO_EXCLUSIVEADDRUSE});
}
