#include <elf.h>
#include <link.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <span>

#include "bindings/module.h"
#include "runtime/store.h"
#include "runtime/tuning_cache.h"
#include "support/error.h"

// The linker's name for the first byte of this library in memory.
extern "C" [[gnu::visibility("hidden")]] const ElfW(Ehdr) __ehdr_start;  // NOLINT

namespace nb = nanobind;

namespace tilefuse::bindings {
namespace {

using runtime::Store;

// The linker's hash of this library. It is read from memory, as the file may have been replaced.
nb::bytes build_id() {
  const auto* base = reinterpret_cast<const char*>(&__ehdr_start);
  const std::span segments(reinterpret_cast<const ElfW(Phdr)*>(base + __ehdr_start.e_phoff),
                           __ehdr_start.e_phnum);
  const auto padded = [](size_t bytes) { return (bytes + 3) / 4 * 4; };
  for (const ElfW(Phdr) & segment : segments) {
    for (size_t at = 0; segment.p_type == PT_NOTE && at < segment.p_memsz;) {
      const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(base + segment.p_vaddr + at);
      at += sizeof(*note) + padded(note->n_namesz);
      if (note->n_type == NT_GNU_BUILD_ID) {
        return nb::bytes(base + segment.p_vaddr + at, note->n_descsz);
      }
      at += padded(note->n_descsz);
    }
  }
  TF_FAIL("the native module was linked without --build-id");
}

}  // namespace

void bind_cache(nb::module_& module) {
  module.def("build_id", &build_id, "Differs between any two builds of this module.");
  nb::class_<Store>(module, "Store")
      .def(nb::init<std::filesystem::path, int64_t, std::string>())
      .def("get",
           [](const Store& store, std::string_view key) -> std::optional<nb::bytes> {
             const std::optional<std::string> value = store.get(key);
             if (!value) return std::nullopt;
             return nb::bytes(value->data(), value->size());
           })
      .def("put", [](const Store& store, std::string_view key, const nb::bytes& value) {
        store.put(key, {value.c_str(), value.size()});
      });
  nb::class_<runtime::TuningCache>(module, "TuningCache")
      .def(nb::init<std::shared_ptr<Store>>(), nb::arg("store").none());
}

}  // namespace tilefuse::bindings
