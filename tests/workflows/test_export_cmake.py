"""The CMake file beside a C export, run by a real cmake."""

import subprocess

import numpy as np
import pytest
from support.boards import need
from support.export_samples import commands, dense, in_int16, pass_through, policy_of

import edgeevo as ee
from edgeevo.firmware_export.firmware.external_tools import Tool

MAIN = """
#include <stdio.h>
#include "left.h"
#include "right.h"
int main(void) {
    left_state left; right_state right;
    float seen[LEFT_OBSERVATIONS], action[2];
    left_reset(&left); right_reset(&right);
    while (fread(seen, sizeof seen, 1, stdin)) {
        right_step(&right, seen, action);
        left_step(&left, seen, action);
        fwrite(action, sizeof(float), 1, stdout);
    }
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.13)
project(app C)
add_compile_options(%s)
"""
# Stands in for ESP-IDF, which reads a component twice: first as a script, in which
# idf_component_register returns from the file, and then as a folder of the project.
IDF_SCRIPT = """
set(ESP_PLATFORM 1)
macro(idf_component_register)
    message(STATUS "registered ${ARGN}")
    return()
endmacro()
include("my export/CMakeLists.txt")
"""
IDF_PROJECT = """
set(ESP_PLATFORM 1)
function(idf_component_register)
    cmake_parse_arguments(GIVEN "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
    add_library(component STATIC ${GIVEN_SRCS})
    target_include_directories(component PUBLIC ${GIVEN_INCLUDE_DIRS})
    set(COMPONENT_LIB component PARENT_SCOPE)
endfunction()
"""
BARE_METAL = ["-DCMAKE_SYSTEM_NAME=Generic", "-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY"]


def cmake(folder, *arguments):
    need(Tool("cmake", ""))
    done = subprocess.run(["cmake", *arguments], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture
def left(tmp_path):
    """The first of two exports in one folder."""
    network = dense((2, 8, 1), "tanh").network
    policy = policy_of(pass_through().wiring.features, commands((-9.0, 9.0)), network.nodes())
    ee.export_c(policy, tmp_path / "my export", "left")
    (tmp_path / "my export/left copy.c").write_text((tmp_path / "my export/left.c").read_text())
    ee.export_c(in_int16(pass_through()), tmp_path / "my export", "right")
    return policy


@pytest.mark.parametrize(
    ("compiler", "setting", "libraries"),
    [
        ("gcc", "", "edgeevo::left edgeevo::right"),
        ("clang", "", "edgeevo::left edgeevo::right"),
        ("clang", IDF_PROJECT, "component"),
    ],
    ids=["gcc", "clang", "component"],
)
def test_a_project_with_fast_math_gets_the_hosts_bits(left, tmp_path, compiler, setting, libraries):
    need(Tool(compiler, ""))
    (tmp_path / "main.c").write_text(MAIN)
    (tmp_path / "CMakeLists.txt").write_text(
        PROJECT % "-O3 -ffast-math -ffp-contract=fast -march=native"
        + setting
        + 'add_subdirectory("my export")\nadd_executable(app main.c)\n'
        + f"target_link_libraries(app {libraries})\n"
    )
    cmake(tmp_path, "-B", "build", f"-DCMAKE_C_COMPILER={compiler}")
    cmake(tmp_path, "--build", "build")
    seen = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    seen[0, 0] = np.nan
    found = subprocess.check_output(tmp_path / "build/app", input=seen.tobytes())
    assert found == left.step(seen).action.tobytes()


def test_a_cross_build_for_a_cortex_m_fuses_nothing(left, tmp_path):
    need(Tool("arm-none-eabi-gcc", ""))
    flags = "-DCMAKE_C_FLAGS=-mcpu=cortex-m33 -mthumb -mfloat-abi=softfp -mfpu=fpv5-sp-d16 -Ofast"
    options = *BARE_METAL, "-DCMAKE_C_COMPILER=arm-none-eabi-gcc", flags
    cmake(tmp_path, "-S", "my export", "-B", "build", *options)
    cmake(tmp_path, "--build", "build")
    command = ["arm-none-eabi-objdump", "-d", tmp_path / "build/libedgeevo_left.a"]
    code = subprocess.check_output(command, text=True)
    assert "vmul.f32" in code and "vfm" not in code


def test_a_component_can_be_read_as_a_script(left, tmp_path):
    (tmp_path / "script.cmake").write_text(IDF_SCRIPT)
    assert "registered SRCS;left.c;right.c;INCLUDE_DIRS;." in cmake(tmp_path, "-P", "script.cmake")


def test_the_users_own_cmake_file_stays(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("project(mine)")
    export = ee.export_c(pass_through(), tmp_path)
    assert [file.name for file in export.files] == ["policy.h", "policy.c"] and export.checked
    assert (tmp_path / "CMakeLists.txt").read_text() == "project(mine)"
    assert "-ffp-contract=off" in export.remedy
