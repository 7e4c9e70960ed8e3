#include "runtime/elf_image.h"

#include <elf.h>
#include <sys/mman.h>

#include <array>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <system_error>
#include <vector>

#include "support/bytes.h"
#include "support/error.h"

namespace tilefuse::runtime {
namespace {

#if defined(__x86_64__)
constexpr int kHostMachine = EM_X86_64;
#elif defined(__aarch64__)
constexpr int kHostMachine = EM_AARCH64;
#else
#error "Tilefuse runs on x86-64 and AArch64"
#endif

constexpr size_t kMaxImageBytes = size_t{1} << 26;  // Within reach of an AArch64 branch.
constexpr size_t kMaxAlignment = 4096;
constexpr size_t kStubBytes = 16;
constexpr size_t kNotLoaded = SIZE_MAX;

void require(bool condition, const char* what) {
  if (!condition) fail(ErrorKind::Value, "a CPU kernel's object code is damaged: ", what);
}

template <typename T>
T read(std::string_view bytes, uint64_t offset) {
  const std::optional<T> value = read_at<T>(bytes, offset);
  require(value.has_value(), "it is truncated");
  return *value;
}

template <typename T>
void write_at(std::byte* place, T value) {
  std::memcpy(place, static_cast<const void*>(&value), sizeof(T));
}

/// Reads an object's tables, checking each offset.
class ElfFile {
 public:
  explicit ElfFile(std::string_view bytes) : bytes_(bytes) {
    const auto header = read<Elf64_Ehdr>(bytes, 0);
    require(std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
                header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_type == ET_REL,
            "it is not a 64-bit relocatable ELF object");
    if (header.e_machine != kHostMachine) {
      fail(ErrorKind::Unsupported, "a CPU kernel was compiled for another kind of processor");
    }
    require(header.e_shoff <= bytes.size(), "it is truncated");
    for (size_t i = 0; i < header.e_shnum; ++i) {
      sections_.push_back(read<Elf64_Shdr>(bytes, header.e_shoff + i * sizeof(Elf64_Shdr)));
    }
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type != SHT_SYMTAB) continue;
      require(section.sh_link < sections_.size(), "its symbols have no names");
      symbols_ = table<Elf64_Sym>(section);
      names_ = contents(sections_[section.sh_link]);
    }
  }

  const std::vector<Elf64_Shdr>& sections() const { return sections_; }
  const std::vector<Elf64_Sym>& symbols() const { return symbols_; }

  std::string_view contents(const Elf64_Shdr& section) const {
    require(
        section.sh_offset <= bytes_.size() && section.sh_size <= bytes_.size() - section.sh_offset,
        "a section lies outside it");
    return bytes_.substr(section.sh_offset, section.sh_size);
  }

  template <typename Entry>
  std::vector<Entry> table(const Elf64_Shdr& section) const {
    const std::string_view bytes = contents(section);
    std::vector<Entry> entries;
    for (size_t offset = 0; offset < bytes.size(); offset += sizeof(Entry)) {
      entries.push_back(read<Entry>(bytes, offset));
    }
    return entries;
  }

  std::string name(const Elf64_Sym& symbol) const {
    require(symbol.st_name < names_.size(), "a symbol has no name");
    const std::string_view rest = names_.substr(symbol.st_name);
    return std::string(rest.substr(0, rest.find('\0')));
  }

 private:
  std::string_view bytes_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<Elf64_Sym> symbols_;
  std::string_view names_;
};

/// A library may be mapped farther away than a call instruction reaches, so calls go through this.
void write_stub(std::byte* stub, void* target) {
  if constexpr (kHostMachine == EM_X86_64) {
    // jmp *2(%rip); ud2
    write_at(stub, std::array<uint8_t, 8>{0xff, 0x25, 2, 0, 0, 0, 0x0f, 0x0b});
  } else {
    // ldr x16, .+8; br x16
    write_at(stub, std::array<uint32_t, 2>{0x58000050, 0xd61f0200});
  }
  write_at(stub + 8, target);
}

void set_field(std::byte* instruction, int64_t value, int first_bit, int bits) {
  uint32_t word = 0;
  std::memcpy(&word, instruction, sizeof(word));
  const uint32_t mask = ((uint32_t{1} << bits) - 1) << first_bit;
  write_at(instruction, (word & ~mask) | ((static_cast<uint32_t>(value) << first_bit) & mask));
}

/// Patches the four bytes at `place`. Both addresses are in the image, so every distance fits.
void relocate(uint32_t type, std::byte* place, const std::byte* target) {
  const auto address = reinterpret_cast<int64_t>(target);
  const int64_t distance = target - place;
  const auto low_bits = [&](int shift) { set_field(place, (address & 0xfff) >> shift, 10, 12); };
  // The two machines number their relocations in disjoint ranges.
  switch (type) {
    case R_X86_64_PC32:
    case R_X86_64_PLT32:
    case R_AARCH64_PREL32: write_at(place, static_cast<int32_t>(distance)); break;
    case R_AARCH64_CALL26:
    case R_AARCH64_JUMP26: set_field(place, distance >> 2, 0, 26); break;
    case R_AARCH64_ADR_PREL_PG_HI21: {
      const int64_t pages = (address >> 12) - (reinterpret_cast<int64_t>(place) >> 12);
      set_field(place, pages, 29, 2);
      set_field(place, pages >> 2, 5, 19);
      break;
    }
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: low_bits(0); break;
    case R_AARCH64_LDST16_ABS_LO12_NC: low_bits(1); break;
    case R_AARCH64_LDST32_ABS_LO12_NC: low_bits(2); break;
    case R_AARCH64_LDST64_ABS_LO12_NC: low_bits(3); break;
    case R_AARCH64_LDST128_ABS_LO12_NC: low_bits(4); break;
    default: require(false, "it has an unknown kind of relocation");
  }
}

/// Where each section and symbol goes, as offsets into the image.
struct Layout {
  std::vector<size_t> sections;
  std::vector<size_t> symbols;
  size_t bytes = 0;

  explicit Layout(const ElfFile& file) {
    for (const Elf64_Shdr& section : file.sections()) {
      const bool loaded = section.sh_type == SHT_PROGBITS && (section.sh_flags & SHF_ALLOC) != 0;
      sections.push_back(loaded ? append(file.contents(section).size(), section.sh_addralign)
                                : kNotLoaded);
    }
    for (const Elf64_Sym& symbol : file.symbols()) {
      if (is_import(symbol)) {
        symbols.push_back(append(kStubBytes, kStubBytes));
      } else if (is_loaded(symbol.st_shndx)) {
        require(symbol.st_value <= file.sections()[symbol.st_shndx].sh_size,
                "a symbol lies outside its section");
        symbols.push_back(sections[symbol.st_shndx] + symbol.st_value);
      } else {
        symbols.push_back(kNotLoaded);
      }
    }
    require(bytes > 0, "it is empty");
  }

  static bool is_import(const Elf64_Sym& symbol) {
    return symbol.st_shndx == SHN_UNDEF && symbol.st_name != 0;
  }
  bool is_loaded(size_t section) const {
    return section < sections.size() && sections[section] != kNotLoaded;
  }

  size_t append(size_t size, size_t alignment) {
    alignment = std::max<size_t>(alignment, 1);
    require(std::has_single_bit(alignment) && alignment <= kMaxAlignment, "a bad alignment");
    const size_t offset = (bytes + alignment - 1) / alignment * alignment;
    bytes = offset + size;
    require(bytes <= kMaxImageBytes, "it is too large");
    return offset;
  }
};

void apply_relocations(const ElfFile& file, const Layout& layout, std::byte* image) {
  for (const Elf64_Shdr& section : file.sections()) {
    if (section.sh_type != SHT_RELA || !layout.is_loaded(section.sh_info)) continue;
    const uint64_t size = file.sections()[section.sh_info].sh_size;
    for (const Elf64_Rela& entry : file.table<Elf64_Rela>(section)) {
      const size_t symbol = ELF64_R_SYM(entry.r_info);
      require(symbol < layout.symbols.size() && layout.symbols[symbol] != kNotLoaded && size >= 4 &&
                  entry.r_offset <= size - 4 &&
                  entry.r_addend > -static_cast<int64_t>(kMaxImageBytes) &&
                  entry.r_addend < static_cast<int64_t>(kMaxImageBytes),
              "a relocation points outside it");
      relocate(ELF64_R_TYPE(entry.r_info),
               image + layout.sections[section.sh_info] + entry.r_offset,
               image + layout.symbols[symbol] + entry.r_addend);
    }
  }
}

[[noreturn]] void fail_to_map() {
  fail(ErrorKind::Runtime,
       "cannot get executable memory for a CPU kernel: ", std::generic_category().message(errno));
}

}  // namespace

ElfImage::ElfImage(std::string_view object, const Resolver& resolve) {
  const ElfFile file(object);
  const Layout layout(file);

  void* mapped =
      mmap(nullptr, layout.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) fail_to_map();
  auto* image = static_cast<std::byte*>(mapped);
  memory_ = {image, Unmap{layout.bytes}};

  for (size_t i = 0; i < file.sections().size(); ++i) {
    if (!layout.is_loaded(i)) continue;
    const std::string_view contents = file.contents(file.sections()[i]);
    std::memcpy(image + layout.sections[i], contents.data(), contents.size());
  }
  for (size_t i = 0; i < file.symbols().size(); ++i) {
    const Elf64_Sym& symbol = file.symbols()[i];
    if (Layout::is_import(symbol)) {
      void* target = resolve(file.name(symbol));
      if (target == nullptr) {
        fail(ErrorKind::Unsupported, "a CPU kernel calls '", file.name(symbol),
             "', which this system does not have");
      }
      write_stub(image + layout.symbols[i], target);
    } else if (ELF64_ST_BIND(symbol.st_info) == STB_GLOBAL && layout.symbols[i] != kNotLoaded) {
      offsets_[file.name(symbol)] = layout.symbols[i];
    }
  }
  apply_relocations(file, layout, image);

  if (mprotect(image, layout.bytes, PROT_READ | PROT_EXEC) != 0) fail_to_map();
  __builtin___clear_cache(static_cast<char*>(mapped), static_cast<char*>(mapped) + layout.bytes);
}

void* ElfImage::symbol(const std::string& name, size_t bytes) const {
  const auto found = offsets_.find(name);
  require(found != offsets_.end() && found->second + bytes <= memory_.get_deleter().bytes,
          "a symbol is missing");
  return memory_.get() + found->second;
}

void ElfImage::Unmap::operator()(std::byte* memory) const { munmap(memory, bytes); }

}  // namespace tilefuse::runtime
