#include <ctime>
#include <optional>

#include "moraine/core/base.hpp"
#include "moraine/gguf/direct_reader.hpp"
#include "moraine/gguf/model.hpp"
#include "moraine/gguf/writer.hpp"
#include "support/fixtures.hpp"
#include "support/mutate.hpp"
#include "support/system.hpp"

using namespace moraine;
using namespace moraine::detail;
using namespace moraine::test;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using std::string_literals::operator""s;

namespace {

template <class... Fields>
std::string raw(const Fields&... fields) {
  std::string bytes;
  (gguf_append(bytes, fields), ...);
  return bytes;
}

/// A file made field by field, so that it can break any rule.
std::string raw_file(u64 tensors, u64 keys, const std::string& entries) {
  return "GGUF" + raw(u32{3}, tensors, keys) + entries + std::string(256, '\0');
}

std::string raw_matrix(const std::string& name, u64 columns, u64 rows, u32 type, u64 offset) {
  return raw(name, u32{2}, columns, rows, type, offset);
}

std::string bytes_of(const gguf::model& file, const gguf::tensor& tensor) {
  std::string bytes(tensor.bytes, '\0');
  file.read(tensor, 0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

/// Writes vectors of three floats.
void write_vectors(const std::filesystem::path& path, gguf_values values, const std::vector<std::string>& names) {
  std::vector<gguf::tensor> tensors;
  tensors.reserve(names.size());
  for (const auto& name : names) tensors.push_back({name, {3, 1, 1, 1}, format_id::f32});
  gguf_writer file(path, std::move(values), tensors);
  file.write(std::vector<std::byte>(12 * names.size()));
  file.commit();
}

struct folder_fixture : scratch_folder {
  template <class Error = damaged_file>
  void check_file_refused(const std::string& bytes, std::string_view cause) const {
    write_file(path() / "bad.gguf", bytes);
    check_refused<Error>([&] { gguf::model{path() / "bad.gguf"}; }, {cause, "bad.gguf"});
  }

  std::filesystem::path shard(int number) const { return path() / message("m-0000", number, "-of-00003.gguf"); }

  void write_shard(int number, const std::vector<std::string>& names, int count = 3, int total = 3) const {
    write_vectors(shard(number),
                  {{"split.no", gguf_encode<std::uint16_t>(number - 1)},
                   {"split.count", gguf_encode<std::uint16_t>(count)},
                   {"split.tensors.count", gguf_encode(total)}},
                  names);
  }

  void check_set_refused(std::initializer_list<std::string_view> words) const {
    check_refused<damaged_file>([&] { gguf::model{shard(1)}; }, words);
  }
};

}  // namespace

BOOST_AUTO_TEST_SUITE(files_written_by_ggml)

BOOST_AUTO_TEST_CASE(any_shard_opens_the_set) {
  const auto first = fixture("qwen4exp-tiny-mixed/qwen4exp-tiny-mixed-00001-of-00002.gguf");
  gguf::model opened(fixture("qwen4exp-tiny-mixed/qwen4exp-tiny-mixed-00002-of-00002.gguf"));
  const gguf::model file = std::move(opened);
  BOOST_TEST(file.path() == first);
  BOOST_TEST(file.meta().get<std::string>("general.architecture") == "qwen4exp");
  BOOST_TEST(file.meta().get<std::vector<std::string>>("tokenizer.ggml.tokens").at(370) == "<|im_end|>");
  BOOST_REQUIRE(file.tensors().size() == 113U);
  BOOST_TEST(file.tensors()[59].shard == 0);
  BOOST_TEST(file.tensors()[60].shard == 1);
  for (const auto& tensor : file.tensors()) BOOST_TEST(file.find(tensor.name) == &tensor);
  BOOST_TEST(!file.find("blk.0"));

  const gguf::tensor& experts = *file.find("blk.1.ffn_up_exps.weight");
  BOOST_TEST(experts.shape == (std::array<std::int64_t, 4>{256, 64, 12, 1}));
  BOOST_TEST(gguf::type_name(experts.format) == "IQ3_S");
  BOOST_TEST(experts.bytes == 110U * 64 * 12);
}

BOOST_AUTO_TEST_CASE(one_direct_batch_reads_from_all_shards) {
  const gguf::model file(fixture("qwen4exp-tiny-mixed/qwen4exp-tiny-mixed-00001-of-00002.gguf"));
  constexpr u64 skipped = 3;
  std::vector<std::string> got;
  std::vector<direct_reader::request> requests;
  got.reserve(file.tensors().size());
  requests.reserve(file.tensors().size());
  for (const auto& tensor : file.tensors()) {
    requests.push_back(
        {&tensor, skipped, std::as_writable_bytes(std::span(got.emplace_back(tensor.bytes - skipped, 0)))});
  }
  direct_reader reader(file);
  reader.read(requests);
  for (std::size_t i = 0; const auto& tensor : file.tensors()) {
    file.prefetch(tensor, 0, tensor.bytes);
    BOOST_CHECK_MESSAGE(got[i++] == bytes_of(file, tensor).substr(skipped), tensor.name);
  }

  const gguf::tensor& last = file.tensors().back();
  ++requests.back().offset;
  check_refused<std::out_of_range>([&] { reader.read(requests); }, {last.name});
  check_refused<std::out_of_range>([&] { file.prefetch(last, 1, last.bytes); }, {last.name});
}

BOOST_AUTO_TEST_CASE(types_without_kernels_still_open) {
  const auto path = fixture("quant-vectors/quant-vectors.gguf");
  const gguf::model file(path);
  for (const std::string type : {"Q1_0", "TQ1_0", "TQ2_0"}) {
    BOOST_TEST(gguf::type_name(file.find(type + ".sweep")->format) == type);
  }
  const gguf::tensor& tensor = *file.find("Q4_0.quantized");
  BOOST_TEST(bytes_of(file, tensor) == read_file(path).substr(51168, 4 * 16 * 18));  // From index.json.
  std::byte into[2];
  BOOST_CHECK_THROW(file.read(tensor, tensor.bytes - 1, into), std::out_of_range);
}

BOOST_FIXTURE_TEST_CASE(a_copy_through_the_writer_is_equal, scratch_folder) {
  const gguf::model original(fixture("quant-vectors/quant-vectors.gguf"));
  std::string all;
  for (const auto& tensor : original.tensors()) all += bytes_of(original, tensor);

  gguf_writer writer(path() / "copy.gguf", original.meta().encoded(), original.tensors());
  for (std::size_t at = 0; at < all.size(); at += 1009) {
    BOOST_CHECK_THROW(writer.commit(), std::logic_error);
    writer.write(std::as_bytes(std::span(all).subspan(at, std::min<std::size_t>(1009, all.size() - at))));
  }
  writer.commit();

  const gguf::model copy(path() / "copy.gguf");
  BOOST_TEST(file_size(copy.path()) == file_size(original.path()));
  for (const auto& tensor : original.tensors()) {
    BOOST_TEST(copy.find(tensor.name)->shape == tensor.shape);
    BOOST_TEST((bytes_of(copy, *copy.find(tensor.name)) == bytes_of(original, tensor)));
  }
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(metadata, folder_fixture)

BOOST_AUTO_TEST_CASE(values_convert_only_where_nothing_is_lost) {
  write_vectors(path() / "keys.gguf",
                {{"small", gguf_encode<std::int8_t>(-3)},
                 {"huge", gguf_encode(~u64{0})},
                 {"list", gguf_encode(std::vector<std::uint16_t>{1, 300})},
                 {"real", gguf_encode(0.5F)},
                 {"double", {gguf_kind::f64, false, 1, raw(0.25)}},
                 {"nan", gguf_encode(std::numeric_limits<float>::quiet_NaN())},
                 {"flags", gguf_encode(std::vector{true, false})},
                 {"texts", gguf_encode(std::vector{""s, "a\0b"s})}},
                {});
  const gguf::model file(path() / "keys.gguf");
  const gguf::metadata& meta = file.meta();
  BOOST_TEST(meta.get<std::int64_t>("small") == -3);
  BOOST_TEST(meta.get<u64>("huge") == ~u64{0});
  BOOST_TEST(meta.get<std::vector<int>>("list") == (std::vector{1, 300}));
  BOOST_TEST(meta.get("real", 9.0F) + meta.get<float>("double") == 0.75F);
  BOOST_TEST((meta.get<std::vector<bool>>("flags") == std::vector{true, false}));
  BOOST_TEST(meta.get<std::vector<std::string>>("texts") == (std::vector{""s, "a\0b"s}));
  BOOST_TEST(meta.get("absent", true));
  BOOST_TEST((meta.is_array("list") && !meta.is_array("real") && !meta.is_array("absent")));

  check_refused<damaged_file>([&] { meta.get<bool>("absent"); }, {"keys.gguf", "absent", "missing"});
  check_refused<damaged_file>([&] { meta.get<u64>("small"); }, {"keys.gguf", "small", "-3", "range"});
  check_refused<damaged_file>([&] { meta.get<std::int64_t>("huge"); }, {"huge", "range"});
  check_refused<damaged_file>([&] { meta.get<std::vector<std::uint8_t>>("list"); }, {"list", "300"});
  check_refused<damaged_file>([&] { meta.get<float>("nan"); }, {"nan", "range"});
  check_refused<damaged_file>([&] { meta.get("real", 1); }, {"keys.gguf", "real holds one float, not one integer"});
  check_refused<damaged_file>([&] { meta.get<std::string>("texts"); }, {"an array of strings, not one string"});
}

BOOST_AUTO_TEST_CASE(a_header_of_published_size_opens_quickly) {
  write_vectors(path() / "large.gguf", {{"tokens", gguf_encode(std::vector(500'000, "fourteen bytes"s))}}, {"a"});
  const std::clock_t start = std::clock();
  const gguf::model file(path() / "large.gguf");
  BOOST_TEST(static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC < 1.0);  // Loose, for sanitizer builds.
  BOOST_TEST(file.meta().get<std::vector<std::string>>("tokens").size() == 500'000U);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(damage, folder_fixture)

BOOST_AUTO_TEST_CASE(other_kinds_of_file) {
  check_file_refused("", "empty");
  check_file_refused("<!DOCTYPE html>", "not a GGUF file");
  check_file_refused<unsupported>("GGUF" + raw(u32{4}), "version 4");
  check_file_refused<unsupported>("GGUF" + raw(u32{3} << 24), "big-endian");
}

BOOST_AUTO_TEST_CASE(bad_metadata) {
  using enum gguf_kind;
  check_file_refused(raw_file(0, ~0ULL, ""), "metadata keys");
  check_file_refused(raw_file(0, 1, raw("k"s, string, gib)), "\"k\" needs 1073741869 bytes");
  check_file_refused(raw_file(0, 1, raw("k"s, array, f64, 1ULL << 62)), "overflows");
  check_file_refused(raw_file(0, 1, raw("\x1b[2J"s, 13)), "\"?[2J\" has the unknown kind 13");
  check_file_refused(raw_file(0, 2, raw("k"s, i32, 1, "k"s, i32, 1)), "twice");
  check_file_refused(raw_file(0, 1, raw("general.alignment"s, i32, 0)), "power of two");
  check_file_refused(raw_file(0, 1, raw("general.alignment"s, string, "32"s)), "general.alignment holds one string");
  check_file_refused<unsupported>(raw_file(0, 1, raw("k"s, array, array, 1ULL)), "array of arrays");
}

BOOST_AUTO_TEST_CASE(bad_tensors) {
  const std::string first = raw_matrix("a", 8, 2, 0, 0);
  check_file_refused(raw_file(1ULL << 40, 0, ""), "1099511627776 tensors");
  check_file_refused(raw_file(1, 0, raw("a"s, 5)), "5 dimensions");
  check_file_refused(raw_file(1, 0, raw_matrix("a", 8, 0, 0, 0)), "dimension of 0");
  check_file_refused(raw_file(1, 0, raw_matrix("a", 1ULL << 40, 1ULL << 40, 0, 0)), "overflows");
  check_file_refused(raw_file(1, 0, raw_matrix("a", 33, 1, 8, 0)), "Q8_0 has blocks of 32");
  check_file_refused(raw_file(2, 0, first + raw_matrix("b", 8, 2, 0, 32)), "offset 32 instead of 64");
  check_file_refused(raw_file(2, 0, first + raw_matrix("a", 8, 2, 0, 64)), "\"a\" is already in this file");
  check_file_refused<unsupported>(raw_file(1, 0, raw_matrix("a", 128, 1, 152, 0)),
                                  "\"a\" has the unsupported type id 152");
  check_file_refused<unsupported>(raw_file(2, 0, raw_matrix("a", 128, 1, 42, 0) + raw_matrix("b", 1, 1, 0, 96)),
                                  "id 42");
}

BOOST_AUTO_TEST_CASE(the_ids_of_gyro_need_its_key) {
  const auto key = [](u32 state_bits) { return raw("agention.trellis.state_bits"s, gguf_kind::u32, state_bits); };
  write_file(path() / "gyro.gguf", raw_file(1, 1, key(15) + raw_matrix("a", 128, 2, 145, 0)));
  const gguf::model gyro(path() / "gyro.gguf");
  BOOST_TEST(gguf::type_name(gyro.find("a")->format) == "TQK6");
  BOOST_TEST(gyro.find("a")->bytes == 52U);
  check_file_refused<unsupported>(raw_file(1, 1, key(16) + raw_matrix("a", 128, 2, 145, 0)), "state_bits is 16");
  for (const auto& [id, name] : {std::pair{144, "IQ4_KS "}, {145, "IQ2_KS "}, {146, "IQ4_KSS "}, {151, "id 151"}})
    check_file_refused<unsupported>(raw_file(1, 0, raw_matrix("a", 256, 1, id, 0)), "ik_llama.cpp's type "s + name);
  // A later shard has no keys to tell by, but its sizes do.
  const std::string later = raw("split.no"s, gguf_kind::u16, std::uint16_t{1}) + raw_matrix("a", 256, 1, 144, 0);
  check_file_refused<unsupported>(raw_file(2, 1, later + raw_matrix("b", 1, 1, 0, 160)), "IQ4_KS ");
}

BOOST_AUTO_TEST_CASE(another_alignment_is_honoured) {
  const std::string entries = raw("general.alignment"s, gguf_kind::u32, 64) + raw_matrix("a", 1, 1, 0, 0);
  write_file(path() / "wide.gguf", raw_file(2, 1, entries + raw_matrix("b", 1, 1, 0, 64)));
  BOOST_TEST(gguf::model(path() / "wide.gguf").find("b")->offset == 256U);
}

BOOST_AUTO_TEST_CASE(a_wrong_length_in_a_huge_file_allocates_nothing) {
  write_file(path() / "huge.gguf", raw_file(0, 1, raw("k"s, gguf_kind::string, 30 * gib)));
  extend_sparsely(path() / "huge.gguf", 47 * gib);
  check_refused<damaged_file>([&] { gguf::model{path() / "huge.gguf"}; }, {"huge.gguf", "\"k\""});
}

BOOST_AUTO_TEST_CASE(every_truncation_is_refused) {
  write_vectors(path() / "whole.gguf", {{"texts", gguf_encode(std::vector{"a"s, "bc"s})}}, {"a", "b"});
  const std::string whole = read_file(path() / "whole.gguf");
  const u64 end = gguf::model(path() / "whole.gguf").find("b")->offset + 12;
  for (u64 size = 4; size < end; ++size) check_file_refused(whole.substr(0, size), "truncated");
}

BOOST_AUTO_TEST_CASE(mutated_files_open_soundly_or_are_refused) {
  write_vectors(path() / "seed.gguf",
                {{"texts", gguf_encode(std::vector{"a"s, "bc"s})},
                 {"numbers", gguf_encode(std::vector{1, 2, 3})},
                 {"split.count", gguf_encode<std::uint16_t>(1)}},
                {"a", "b", "c"});
  const std::string seed = read_file(path() / "seed.gguf");
  const u64 ram_before = peak_ram_bytes();
  std::mt19937_64 random(1);
  int opened = 0, refused = 0;
  for (int round = 0; round < 3000; ++round) {
    remove(path() / "mutant.gguf");
    write_file(path() / "mutant.gguf", mutate(seed, seed.size(), random));
    std::optional<gguf::model> file;
    try {
      file.emplace(path() / "mutant.gguf");
      file->meta().get("texts", std::vector<std::string>{});
      file->meta().get("numbers", std::vector<std::int64_t>{});
      ++opened;
    } catch (const error& refusal) {
      BOOST_REQUIRE(std::string_view(refusal.what()).find("mutant.gguf") != std::string_view::npos);
      ++refused;
      continue;
    }
    for (const auto& tensor : file->tensors()) BOOST_REQUIRE_NO_THROW(bytes_of(*file, tensor));
  }
  BOOST_TEST(opened > 300);
  BOOST_TEST(refused > 300);
  BOOST_TEST(peak_ram_bytes() - ram_before < 400 * mib);  // AddressSanitizer alone holds back 256 MiB.
}

BOOST_AUTO_TEST_SUITE_END()

struct shard_fixture : folder_fixture {
  shard_fixture() {
    write_shard(1, {});
    write_shard(2, {"a", "b"});
    write_shard(3, {"c"});
  }
};

BOOST_FIXTURE_TEST_SUITE(shards, shard_fixture)

BOOST_AUTO_TEST_CASE(the_first_may_hold_no_tensors) {
  for (const int number : {1, 2, 3}) BOOST_TEST(gguf::model(shard(number)).find("c")->shard == 2);
}

BOOST_AUTO_TEST_CASE(short_one) {
  const u64 needed = gguf::model(shard(1)).find("b")->offset + 12;
  resize_file(shard(2), needed - 5);
  check_set_refused({"m-00002-of-00003.gguf", std::to_string(needed), std::to_string(needed - 5)});
}

BOOST_AUTO_TEST_CASE(missing_one) {
  remove(shard(3));
  check_set_refused({"m-00003-of-00003.gguf", "missing"});
}

BOOST_AUTO_TEST_CASE(repeated_one) {
  write_file(shard(3), read_file(shard(2)));
  check_set_refused({"m-00003-of-00003.gguf", "shard 2 of 3"});
}

BOOST_AUTO_TEST_CASE(renamed_one) { check_file_refused(read_file(shard(1)), "-00001-of-00003.gguf"); }

BOOST_AUTO_TEST_CASE(one_from_another_split) {
  write_shard(3, {"c"}, 4);
  check_set_refused({"m-00003-of-00003.gguf", "shard 3 of 4"});
  write_shard(3, {"c"}, 3, 7);
  check_set_refused({"m-00003-of-00003.gguf", "7 tensors"});
  write_shard(3, {"c", "d"});
  check_set_refused({"4 tensors instead of 3"});
  write_shard(3, {"b"});
  check_set_refused({"m-00003-of-00003.gguf", "\"b\" is already in", "m-00002-of-00003.gguf"});
}

BOOST_AUTO_TEST_SUITE_END()
