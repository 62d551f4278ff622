"""CPack's archive and a git URL, used from outside the checkout. slow_checks.py has what takes minutes."""

import re
import shutil
import tarfile
from pathlib import Path

import pytest
from outsider import (
    BUILD,
    CHECKPOINT,
    EXAMPLE_NAMES,
    QUESTION,
    ROOT,
    VECTORS,
    attempt,
    bare_environment,
    build,
    cached,
    check_engine_examples,
    check_reads_a_tensor,
    check_serves_by_itself,
    configure_command,
    configure_examples,
    convert,
    errors_alone,
    make_repository,
    public_headers,
    run,
)

SERVER_ONLY = r"CLI11|spdlog|libcurl|CURL"
NO_BOOST = {"CMAKE_DISABLE_FIND_PACKAGE_Boost": "ON"}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    quickly = ["-D", "CPACK_ARCHIVE_COMPRESSION_LEVEL=1"]
    run(cached("CMAKE_CPACK_COMMAND"), "--config", BUILD / "CPackConfig.cmake", "-B", folder / "made", *quickly)
    (archive,) = (folder / "made").glob("*.tar.gz")
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    moved = (folder / archive.name.removesuffix(".tar.gz")).rename(folder / "moved elsewhere")
    shutil.rmtree(folder / "made")
    yield moved
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def model(prefix):
    if not (CHECKPOINT / "config.json").exists():
        pytest.skip(f"{CHECKPOINT} is missing")
    return convert(prefix, prefix.parent / "smollm2.gguf")


@pytest.fixture(scope="module")
def examples(prefix):
    """The archive's own copies, built against it."""
    names = [name for name in EXAMPLE_NAMES if name != "tensor"]  # That one is built from git.
    folder, _ = configure_examples(
        prefix.parent / "user", prefix / "share/doc/moraine/docs/examples", names, CMAKE_PREFIX_PATH=prefix
    )
    build(folder)
    return folder


def test_the_program_serves_a_real_model_by_itself(prefix, model, tmp_path):
    log = check_serves_by_itself(prefix, model, tmp_path)
    if not Path("/dev/nvidiactl").exists():
        assert "CPU" in log


def test_nothing_points_at_the_build(prefix):
    toolchain = Path(cached("CMAKE_CXX_COMPILER")).parents[1]
    for file in [prefix / "bin/moraine", *prefix.glob("lib*/moraine/*")]:
        for run_path in re.findall(r"R(?:UN)?PATH.*\[(.*)\]", run(cached("CMAKE_READELF"), "--dynamic", file)):
            assert all(entry.startswith("$ORIGIN") for entry in run_path.split(":")), file
        paths = re.findall(re.escape(bytes(toolchain)) + rb"[^\0]*", file.read_bytes())
        assert [path for path in paths if b"/include/" not in path] == [], file  # Boost's errors name their sources.
    for file in prefix.glob("lib*/cmake/moraine/*"):
        assert not re.search(f"{re.escape(str(ROOT))}|{SERVER_ONLY}", file.read_text()), file


def test_it_has_the_manual_and_every_licence(prefix):
    doc = prefix / "share/doc/moraine"
    manual = [file.relative_to(ROOT) for file in (ROOT / "docs").rglob("*") if file.is_file()]
    assert [name for name in [*manual, "README.md", "CHANGELOG.md", "LICENSE"] if not (doc / name).is_file()] == []
    packages = re.findall(r"(?m)^(\S+) \S+: ", (doc / "licenses/packages.txt").read_text())
    assert {"libstdcxx", "libboost", "libhwloc", "pcre2", "cli11", "spdlog", "katex"} <= set(packages)
    for name in [*packages, "ggml"]:
        assert sum(file.stat().st_size for file in (doc / "licenses" / name).glob("*")) > 500, name


@pytest.mark.parametrize("program", ["stream", "stream_from_plugin"])
def test_the_engine_streams_an_answer(examples, model, program):
    assert "Paris" in run(examples / program, model, QUESTION)
    assert len((ROOT / "docs/examples/stream/stream.cpp").read_text().splitlines()) <= 20


def test_the_engine_calls_tools_follows_schemas_and_gives_logits(examples, model):
    check_engine_examples(examples, model)


def test_each_example_is_run():
    tests = "".join(file.read_text() for file in Path(__file__).parent.glob("*.py"))
    programs = [file.stem for file in (ROOT / "docs/examples").glob("*/*.c*")]
    assert [program for program in programs if f'"{program}"' not in tests] == []


def test_the_engine_links_nothing_of_the_server(examples):
    assert not re.search(SERVER_ONLY, (examples / "build.ninja").read_text())


def test_the_kernel_on_the_cpu(examples):
    assert run(examples / "on_cpu") == "0 of 300 results are wrong\n"


def test_the_kernel_on_the_gpu(examples):
    if cached("MORAINE_CUDA") != "ON":
        pytest.skip("the build has no CUDA")
    done = attempt(examples / "on_gpu")
    if (done.returncode, done.stdout) == (77, "skipped: no GPU\n"):
        pytest.skip("no GPU")
    assert (done.returncode, done.stdout) == (0, "0 of 300 results are wrong\n")


def test_a_format_from_outside(examples):
    assert run(examples / "check_format") == "decode agrees\nlinear agrees\n"


def test_each_public_header_compiles_by_itself(prefix):
    """The kernel example starts with the one for CUDA."""
    boost = ["-isystem", cached("MORAINE_hwloc_INCLUDE_DIR")]
    for target, flags in (("headers", []), ("engine", boost)):
        for header in public_headers(prefix / "include", target):
            assert header.suffix != ".hpp" or errors_alone(header, prefix / "include", *flags) == ""


def test_without_the_engines_dependencies_an_installation_gives_headers(prefix, tmp_path):
    def ask(request):
        lines = f"project(user CXX)\nfind_package(moraine {request})\nget_target_property(_ moraine::headers TYPE)"
        (tmp_path / "CMakeLists.txt").write_text(f"cmake_minimum_required(VERSION 3.25)\n{lines}\n")
        command = configure_command(tmp_path, tmp_path / "build", CMAKE_PREFIX_PATH=prefix, **NO_BOOST)
        done = attempt(*command, env=bare_environment())
        return done.returncode, " ".join((done.stdout + done.stderr).split())

    status, said = ask("0.1 REQUIRED")
    assert status == 0 and re.search("There is no moraine::engine, which needs .*Boost.JSON", said), said
    for request, words in [
        ("REQUIRED COMPONENTS engine", "moraine::engine needs"),
        ("REQUIRED COMPONENTS server", "not server"),
        ("0.2 REQUIRED", "compatible"),
    ]:
        status, said = ask(request)
        assert status != 0 and words in said, said


def test_a_git_url_gives_headers_that_need_nothing(tmp_path):
    url, env = make_repository(tmp_path / "repository"), bare_environment()
    folder, said = configure_examples(
        tmp_path / "user", ROOT / "docs/examples", ["tensor"], env, GIT_URL=url, MORAINE_FORMATS="Q6_K", **NO_BOOST
    )
    assert "There is no moraine::engine" in said
    assert not re.search(f"{SERVER_ONLY}|CUDA|ccache", (folder / "CMakeCache.txt").read_text())
    assert len(re.findall("Building", build(folder, env=env))) == 1
    for name in ("Q6_K", "BF16"):
        check_reads_a_tensor(folder / "tensor", name)
    left_out = attempt(folder / "tensor", VECTORS, "Q4_K.quantized")
    assert (left_out.returncode, left_out.stderr) == (1, "cannot decode type id 12, which is not in the format list\n")


def test_the_installed_list_is_the_one_that_was_built(tmp_path):
    def configure(formats="", extra=""):
        settings = {"MORAINE_ENGINE": "OFF", "MORAINE_FORMATS": formats, "MORAINE_EXTRA_FORMATS": extra}
        return attempt(*configure_command(ROOT, tmp_path / "build", **settings))

    def installed_list():
        run(cached("CMAKE_COMMAND"), "--install", tmp_path / "build", "--prefix", tmp_path)
        return tmp_path / "include/moraine/format/list.hpp"

    assert configure("q8_0,Q4_K", "docs/examples/format/q1_0.hpp").returncode == 0
    kept = re.search("using formats =([^;]+)", installed_list().read_text())[1]
    assert re.findall(r"format::(\w+)", kept) == ["f32", "f16", "bf16", "q8_0", "q4_k", "q1_0"]
    assert errors_alone(installed_list(), tmp_path / "include") == ""

    (tmp_path / "twin.hpp").write_text(
        "#include <moraine/format/q8_0.hpp>\nnamespace moraine::format{using twin=q8_0;}"
    )
    assert configure("q8_0", tmp_path / "twin.hpp").returncode == 0
    generated = tmp_path / "build/include"
    assert "the id of another" in errors_alone("moraine/format/list.hpp", generated, f"-I{ROOT / 'include'}")

    assert configure().returncode == 0
    assert installed_list().read_text() == (ROOT / "include/moraine/format/list.hpp").read_text()
    assert "q9_9 is none of" in configure("q9_9").stderr
    assert "there is no file" in configure(extra="absent.hpp").stderr
    assert "q4_0 is taken" in configure(extra="include/moraine/format/q4_0.hpp").stderr
