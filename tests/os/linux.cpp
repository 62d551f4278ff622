// What only Linux has: links, modes, signals, limits and control groups.
#include <liburing.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <map>
#include <random>
#include <thread>

#include "moraine/core/base.hpp"
#include "moraine/core/error.hpp"
#include "moraine/os/file.hpp"
#include "moraine/os/graphics.hpp"
#include "moraine/os/memory.hpp"
#include "moraine/os/read_queue.hpp"
#include "moraine/os/signals.hpp"
#include "moraine/os/topology.hpp"
#include "os/samples.hpp"

using namespace moraine;
using namespace moraine::detail;
using namespace moraine::test;

static bool fsync_fails = false;

/// Takes the place of the C library's in this program.
extern "C" int fsync(int fd) {
  if (!fsync_fails) return static_cast<int>(syscall(SYS_fsync, fd));
  errno = EIO;
  return -1;
}

namespace {

using file_texts = std::map<std::string, std::string>;

/// The proc/ and sys/ of a machine with 100 GiB available, as seen from the given control groups.
struct mock_system : scratch_folder {
  mock_system(const std::string& membership, const file_texts& cgroup_files) {
    write_file(path() / "proc/meminfo", "MemTotal: 134217728 kB\nMemFree: 5 kB\nMemAvailable:   104857600 kB\n");
    write_file(path() / "proc/self/cgroup", membership);
    for (const auto& [name, text] : cgroup_files) write_file(path() / "sys/fs/cgroup" / name, text + "\n");
  }
};

std::string gibs(std::uint64_t count) { return std::to_string(count * gib); }

/// Makes hwloc describe another machine until the end of the scope.
class mock_topology {
 public:
  mock_topology(const char* variable, const std::string& value) : variable_(variable) {
    setenv(variable, value.c_str(), 1);
  }
  ~mock_topology() { unsetenv(variable_); }

 private:
  const char* variable_;
};

/// Lowers one of the process's limits until the end of the scope.
class lowered_limit {
 public:
  lowered_limit(int resource, rlim_t most) : resource_(resource) {
    getrlimit(resource, &before_);
    const rlimit lower{most, before_.rlim_max};
    setrlimit(resource, &lower);
  }
  ~lowered_limit() { setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_{};
};

int mode_of(const std::filesystem::path& path) { return static_cast<int>(status(path).permissions()); }

}  // namespace

/// Containers often forbid io_uring, and some file systems have no direct reads.
bool moraine::test::can_read_directly(const os::file& from) {
  io_uring ring{};
  if (from.open_direct().get() < 0 || io_uring_queue_init(1, &ring, 0) != 0) return false;
  const bool has_deadlines = (ring.features & IORING_FEAT_EXT_ARG) != 0;
  io_uring_queue_exit(&ring);
  return has_deadlines;
}

BOOST_FIXTURE_TEST_SUITE(files, scratch_folder)

BOOST_AUTO_TEST_CASE(only_regular_files_open) {
  BOOST_REQUIRE(mkfifo((path() / "pipe").c_str(), 0600) == 0);
  check_refused<error>([&] { os::file{path() / "absent"}; }, {"absent", "No such file"});
  check_refused<error>([&] { os::file{path()}; }, {"is a folder"});
  check_refused<error>([&] { os::file{path() / "pipe"}; }, {"pipe", "not a regular file"});
  check_refused<error>([&] { os::output_file{path() / "pipe"}; }, {"pipe", "not a regular file"});
  check_refused<error>([&] { os::output_file{path() / "absent/out"}; }, {"absent/out", "No such file"});
}

BOOST_AUTO_TEST_CASE(no_path_or_link_leads_an_output_onto_an_input) {
  for (const char* name : {"in/a", "in/b", "in/c.partial", "in/late"}) write_file(path() / name, "input");
  create_symlink(path() / "in/a", path() / "symbolic");
  create_hard_link(path() / "in/a", path() / "hard");
  create_hard_link(path() / "in/a", path() / "linked.partial");
  create_directory_symlink(path() / "in", path() / "folder");
  {
    const os::input_guard inputs;
    BOOST_TEST(os::file(path() / "in/a").size() == 5U);
    BOOST_TEST(os::file(path() / "in/c.partial").size() == 5U);
    BOOST_TEST(os::read_whole(path() / "in/b", mib, "a test") == "input");
    for (const char* name : {"in/a", "in/../in/b", "in/c", "symbolic", "hard", "linked", "folder/a"}) {
      check_refused<error>([&] { replace_file(path() / name, "output"); }, {"one of the inputs"});
    }
    os::output_file early(path() / "in/late");
    BOOST_TEST(os::file(path() / "in/late").size() == 5U);
    check_refused<error>([&] { early.commit(); }, {"one of the inputs"});
  }
  replace_file(path() / "linked", "output");
  for (const auto& each : std::filesystem::directory_iterator(path() / "in")) BOOST_TEST(read_file(each) == "input");
  replace_file(path() / "symbolic", "output");
  BOOST_TEST(read_file(path() / "in/a") == "output");
}

BOOST_AUTO_TEST_CASE(what_is_private_stays_so) {
  const mode_t usual = umask(0);
  os::create_private_folders(path() / "a/b/");
  write_file(path() / "a/secret.partial", "readable");
  write_file(path() / "bait", "old");
  create_symlink(path() / "bait", path() / "a/secret");
  replace_file(path() / "a/secret", "new", os::readers::owner);
  BOOST_TEST((mode_of(path() / "a") == 0700 && mode_of(path() / "a/b") == 0700));
  BOOST_TEST((mode_of(path() / "a/secret") == 0600 && read_file(path() / "bait") == "old"));
  replace_file(path() / "a/secret", "newer");
  replace_file(path() / "open", "");
  BOOST_TEST((mode_of(path() / "a/secret") == 0600 && mode_of(path() / "open") == 0666));
  umask(usual);
  check_refused<os::file_error>([&] { os::create_private_folders(path() / "bait/c"); }, {"bait", "Not a directory"});
}

BOOST_AUTO_TEST_CASE(a_write_that_fails_at_any_point_leaves_the_old_file) {
  os::survive_failed_writes();
  write_file(path() / "out", "old");
  const auto fails_with = [&](int resource, rlim_t most) {
    try {
      const lowered_limit limit(resource, most);
      replace_file(path() / "out", "longer");
    } catch (const os::file_error& failure) {
      return failure.cause();
    }
    return std::error_code();
  };
  for (rlim_t bytes = 0; bytes < 6; ++bytes) BOOST_CHECK(fails_with(RLIMIT_FSIZE, bytes) == std::errc::file_too_large);
  BOOST_CHECK(fails_with(RLIMIT_NOFILE, 0) == std::errc::too_many_files_open);
  BOOST_TEST((read_file(path() / "out") == "old" && !exists(path() / "out.partial")));
}

BOOST_AUTO_TEST_CASE(a_disk_that_fails_at_the_last_step_is_reported) {
  write_file(path() / "out", "old");
  fsync_fails = true;
  check_refused<os::file_error>([&] { replace_file(path() / "out", "new"); }, {"out", "Input/output error"});
  check_refused<os::file_error>([&] { os::growing_file(path() / "log").sync(); }, {"log", "Input/output error"});
  fsync_fails = false;
  BOOST_TEST((read_file(path() / "out") == "old" && !exists(path() / "out.partial")));

  const auto lose_the_name = [&] {
    os::output_file file(path() / "taken");
    write_file(path() / "taken/notes", "old");
    file.commit();
  };
  check_refused<os::file_error>(lose_the_name, {"taken", "Is a directory"});
  BOOST_TEST((read_file(path() / "taken/notes") == "old" && !exists(path() / "taken.partial")));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(signals)

BOOST_AUTO_TEST_CASE(a_watch_tells_ctrl_c_from_a_request_to_end) {
  const auto before = std::signal(SIGHUP, SIG_DFL);
  {
    os::interrupt_watch watch(os::interrupt_watch::again::counts);
    for (int i = 0; i < 2; ++i) {
      BOOST_TEST(!watch.raised());
      std::raise(SIGINT);
      BOOST_TEST((watch.raised() && !watch.must_end()));
      watch.carry_on();
    }
    for (int i = 0; i < 2; ++i) std::raise(SIGHUP);
    watch.carry_on();
    BOOST_TEST((watch.raised() && watch.must_end()));
  }
  BOOST_CHECK(std::signal(SIGHUP, before) == SIG_DFL);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(memory)

BOOST_AUTO_TEST_CASE(without_a_limit_the_host_decides) {
  BOOST_TEST(os::free_ram_bytes() > 0U);
  BOOST_TEST(os::free_ram_bytes(mock_system("0::/a\n", {{"a/memory.max", "max"}}).path()) == 100 * gib);
  BOOST_TEST(os::free_ram_bytes(mock_system("0::/\n", {{"memory.max", gibs(200)}}).path()) == 100 * gib);
}

BOOST_AUTO_TEST_CASE(the_tightest_ancestor_counts_and_file_cache_is_free) {
  const mock_system system("0::/a/b\n",
                           {{"a/b/memory.max", gibs(30)},
                            {"a/memory.max", gibs(24)},
                            {"a/memory.current", gibs(23)},
                            {"a/memory.stat", "anon 9\ninactive_file " + gibs(15) + "\nactive_file " + gibs(5)}});
  BOOST_TEST(os::free_ram_bytes(system.path()) == 21 * gib);
}

BOOST_AUTO_TEST_CASE(usage_above_the_limit_leaves_nothing) {
  const mock_system system("0::/\n", {{"memory.high", gibs(2)}, {"memory.current", gibs(3)}});
  BOOST_TEST(os::free_ram_bytes(system.path()) == 0U);
}

BOOST_AUTO_TEST_CASE(version_1_in_a_container_that_cannot_see_its_own_path) {
  const mock_system system("5:cpuset:/x\n4:memory:/docker/f00\n",
                           {{"memory/memory.limit_in_bytes", gibs(8)},
                            {"memory/memory.usage_in_bytes", gibs(7)},
                            {"memory/memory.stat", "inactive_file 1\ntotal_inactive_file " + gibs(4)}});
  BOOST_TEST(os::free_ram_bytes(system.path()) == 5 * gib);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_CASE(a_card_is_known_without_its_driver, scratch_folder) {
  const auto with = [&](const char* name, const char* vendor, const char* kind) {
    write_file(path() / "sys/bus/pci/devices" / name / "vendor", vendor);
    write_file(path() / "sys/bus/pci/devices" / name / "class", kind);
    return os::has_nvidia_card(path());
  };
  BOOST_TEST(!os::has_nvidia_card(path()));
  BOOST_TEST(!with("a", "0x8086\n", "0x030000\n"));
  BOOST_TEST(!with("b", "0x10de\n", "0x040300\n"));
  BOOST_TEST(with("c", "0x10de\n", "0x030200\n"));
}

BOOST_AUTO_TEST_SUITE(topology)

BOOST_AUTO_TEST_CASE(a_thread_stays_on_each_usable_core) {
  const auto cores = os::usable_cores();
  BOOST_REQUIRE(!cores.empty());
  for (const int core : cores) {
    int found = -1;
    std::thread([&] { found = os::pin_this_thread(core) ? sched_getcpu() : -1; }).join();
    BOOST_TEST(found == core);
  }
  BOOST_TEST(!os::pin_this_thread(-1));
}

/// In a child, which has one thread: the masks of all count, and io_uring's from earlier tests may linger.
BOOST_AUTO_TEST_CASE(the_affinity_mask_counts) {
  const int last = os::usable_cores().back();
  const pid_t child = fork();
  BOOST_REQUIRE(child >= 0);
  if (child == 0) _exit(os::pin_this_thread(last) && os::usable_cores() == std::vector{last} ? 0 : 1);
  int status = -1;
  BOOST_REQUIRE(waitpid(child, &status, 0) == child);
  BOOST_TEST(status == 0);
}

BOOST_AUTO_TEST_CASE(siblings_count_once_and_the_quota_cuts_the_rest) {
  const mock_topology machine("HWLOC_SYNTHETIC", "core:6 pu:2");
  const auto cores = [](const std::string& membership, const file_texts& files) {
    return os::usable_cores(mock_system(membership, files).path());
  };
  BOOST_TEST(cores("0::/\n", {{"cpu.max", "max 100000"}}) == (std::vector{0, 2, 4, 6, 8, 10}));
  BOOST_TEST(cores("0::/a/b\n", {{"a/cpu.max", "450000 100000"}}) == (std::vector{0, 2, 4, 6}));
  BOOST_TEST(cores("0::/\n", {{"cpu.max", "5000 100000"}}).size() == 1U);
  for (const auto& [quota, expected] : {std::pair{"-1", 6U}, {"100000", 2U}}) {
    const file_texts files{{"cpu/cpu.cfs_quota_us", quota}, {"cpu/cpu.cfs_period_us", "50000"}};
    BOOST_TEST(cores("3:cpu,cpuacct:/\n", files).size() == expected);
  }
}

BOOST_AUTO_TEST_CASE(performance_cores_come_first) {
  const auto object = [](const char* type, int index, const char* cpus, const std::string& inside = "") {
    return message("<object type=\"", type, "\" os_index=\"", index, "\" cpuset=\"", cpus, "\" complete_cpuset=\"",
                   cpus, R"(" nodeset="0x1" complete_nodeset="0x1">)", inside, "</object>");
  };
  const std::string parts = object("NUMANode", 0, "0xf") + object("Core", 0, "0x1", object("PU", 0, "0x1")) +
                            object("Core", 1, "0x2", object("PU", 1, "0x2")) +
                            object("Core", 2, "0xc", object("PU", 2, "0x4") + object("PU", 3, "0x8"));
  const mock_system system("0::/\n", {});
  write_file(system / "hybrid.xml", "<topology version=\"2.0\">" + object("Machine", 0, "0xf", parts) +
                                        R"(<cpukind cpuset="0xc" forced_efficiency="1"/>)"
                                        R"(<cpukind cpuset="0x3" forced_efficiency="0"/></topology>)");
  const mock_topology machine("HWLOC_XMLFILE", system / "hybrid.xml");
  BOOST_TEST(os::usable_cores(system.path()) == (std::vector{2, 0, 1}));
}

BOOST_AUTO_TEST_CASE(the_cache_of_zfs_counts_as_free) {
  const scratch_folder root;
  write_file(root / "proc/meminfo", message("MemTotal: ", 64 * mib, " kB\nMemAvailable: ", 10 * mib, " kB\nSwapFree: ",
                                            mib, " kB\nAnonPages: ", 8 * mib, " kB\nShmem: ", mib, " kB\n"));
  BOOST_TEST(os::free_ram_bytes(root.path()) == 10 * gib);
  BOOST_TEST(os::most_ram_bytes(root.path()) == 56 * gib);
  write_file(root / "proc/spl/kstat/zfs/arcstats",
             message("13 1 0x01 147 39984 1 2\nname type data\nc_min 4 ", 2 * gib, "\nc_max 4 ", 32 * gib, "\nsize 4 ",
                     30 * gib, "\ndata_size 4 5\n"));
  BOOST_TEST(os::free_ram_bytes(root.path()) == 38 * gib);
  write_file(root / "proc/self/cgroup", "0::/\n");
  write_file(root / "sys/fs/cgroup/memory.max", std::to_string(20 * gib));
  BOOST_TEST((os::free_ram_bytes(root.path()) == 20 * gib && os::most_ram_bytes(root.path()) == 20 * gib));
  BOOST_TEST(os::system_ram_bytes(root.path()) == 38 * gib);
}

BOOST_AUTO_TEST_SUITE_END()
