// The entry point of every test program. A run that had to leave something out exits with ctest's "skipped".
#define BOOST_TEST_NO_MAIN
#include <boost/test/tree/traverse.hpp>
#include <boost/test/tree/visitor.hpp>
#include <boost/test/unit_test.hpp>
#include <fstream>
#include <iostream>
#include <random>
#include <sstream>

#ifdef MORAINE_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

#include "support/fixtures.hpp"

namespace {

namespace utf = boost::unit_test;

constexpr int skipped_exit_code = 77;
bool skipped_any = false;

bool run_if(bool possible, utf::test_unit_id id, const std::string& reason) {
  if (!possible) {
    std::cout << "skipped " << utf::framework::get(id, utf::TUT_ANY).full_name() << ": " << reason << '\n';
    skipped_any = true;
  }
  return possible;
}

bool has_card() {
  int cards = 0;
#ifdef MORAINE_WITH_CUDA
  if (cudaGetDeviceCount(&cards) != cudaSuccess) return false;
#endif
  return cards > 0;
}

/// Cases in a suite named `alone` harm their process, and run only when they are named. They get no label, since
/// selecting by label would enable them.
struct suite_marker : utf::test_tree_visitor {
  bool test_suite_start(const utf::test_suite& suite) override {
    auto& marked = utf::framework::get<utf::test_suite>(suite.p_id);
    if (suite.p_name.get() == "alone") marked.p_default_status.value = utf::test_unit::RS_DISABLED;
    if (suite.p_name.get() != "gpu") return true;
    if (!suite.full_name().starts_with("alone/")) marked.add_label("gpu");
    marked.add_precondition([](utf::test_unit_id id) { return run_if(has_card(), id, "no GPU"); });
    return false;
  }
};

bool mark_suites() {
  suite_marker marker;
  utf::traverse_test_tree(utf::framework::master_test_suite(), marker, true);
  return true;
}

}  // namespace

namespace moraine::test {

void needs_file::apply(utf::test_unit& unit) {
  unit.add_label("external");
  unit.add_precondition(
      [path = path_](utf::test_unit_id id) { return run_if(exists(path), id, path.string() + " is missing"); });
}

utf::decorator::base_ptr needs_file::clone() const { return utf::decorator::base_ptr(new needs_file(*this)); }

scratch_folder::scratch_folder() {
  std::random_device random;
  do {
    path_ = std::filesystem::temp_directory_path() / ("moraine 模型 файлы é " + std::to_string(random()));
  } while (!create_directory(path_));
}

scratch_folder::~scratch_folder() {
  std::error_code ignored;
  remove_all(path_, ignored);
}

std::string read_file(const std::filesystem::path& path) {
  const std::ifstream in(path, std::ios::binary);
  if (!in) throw std::runtime_error("cannot read " + path.string());
  std::ostringstream bytes;
  bytes << in.rdbuf();
  return std::move(bytes).str();
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  create_directories(path.parent_path());
  std::ofstream out(path, std::ios::binary);
  if (!(out << bytes << std::flush)) throw std::runtime_error("cannot write " + path.string());
}

}  // namespace moraine::test

int main(int argc, char** argv) {
  const int result = utf::unit_test_main(&mark_suites, argc, argv);
  return result == 0 && skipped_any ? skipped_exit_code : result;
}
