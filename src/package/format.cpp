#include "package/format.h"

#define XXH_INLINE_ALL
#include <sys/mman.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <map>

#include "package/files.h"
#include "package/layout.h"
#include "runtime/serialize.h"
#include "support/msgpack.h"

namespace tilefuse::package {
namespace {

constexpr std::array<char, 8> kMagic{'T', 'I', 'L', 'E', 'F', 'U', 'S', 'E'};
/// Each weight starts at a multiple of this, as a GPU's allocations do.
constexpr int64_t kAlignment = 256;
/// The data has a checksum for each block of this size, so that threads can share the work.
constexpr size_t kBlockBytes = size_t{4} << 20;

/// The magic, the version and the header's checksum keep their places in every version.
struct Header {
  std::array<char, 8> magic = kMagic;
  uint32_t version = kFormatVersion;
  std::array<uint32_t, 3> reserved = {};
  uint64_t manifest_offset = 0;  ///< Where the data ends.
  uint64_t program_offset = 0;
  uint64_t file_bytes = 0;
  uint64_t description_checksum = 0;
  uint64_t header_checksum = 0;
};
static_assert(sizeof(Header) == 64 && std::endian::native == std::endian::little);

uint64_t checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::string_view bytes_of(const Header& header) {
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

uint64_t checksum(const Header& header) {
  return checksum(bytes_of(header).substr(0, offsetof(Header, header_checksum)));
}

void seal(Header& header, std::string_view description) {
  header.file_bytes = header.manifest_offset + description.size();
  header.description_checksum = checksum(description);
  header.header_checksum = checksum(header);
}

/// Of all that comes before the manifest, but for the header.
std::vector<int64_t> block_checksums(std::string_view data, runtime::Threads& threads) {
  struct Job {
    std::string_view data;
    std::vector<int64_t> checksums;
  } job{data, std::vector<int64_t>((data.size() + kBlockBytes - 1) / kBlockBytes)};
  const auto work = [](int64_t begin, int64_t end, void* context) {
    Job& job = *static_cast<Job*>(context);
    for (int64_t i = begin; i < end; ++i) {
      const std::string_view block = job.data.substr(i * kBlockBytes, kBlockBytes);
#ifdef MADV_POPULATE_READ
      // One call in place of a fault every few pages. It is only a hint.
      madvise(const_cast<char*>(block.data()), block.size(), MADV_POPULATE_READ);
#endif
      job.checksums[i] = static_cast<int64_t>(checksum(block.substr(i == 0 ? sizeof(Header) : 0)));
    }
  };
  threads.parallel_for(std::ssize(job.checksums), work, &job);
  return std::move(job.checksums);
}

template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail(ErrorKind::Value, parts...);
}

Header read_header(std::string_view file) {
  const std::string_view magic(kMagic.data(), kMagic.size());
  if (file.empty()) refuse("it is empty");
  if (!magic.starts_with(file.substr(0, magic.size()))) refuse("it is not a Tilefuse package");
  if (file.size() < sizeof(Header)) refuse("it is truncated to ", file.size(), " bytes");
  Header header;
  std::memcpy(&header, file.data(), sizeof header);
  if (header.header_checksum != checksum(header)) {
    refuse("it is damaged", header.version > kFormatVersion ? ", or from a newer release" : "",
           ": its header does not match its checksum");
  }
  if (header.version > kFormatVersion) {
    fail(ErrorKind::Unsupported, "it needs a newer release of Tilefuse: its format is version ",
         header.version, ", and this release reads up to version ", kFormatVersion);
  }
  if (file.size() < header.file_bytes) {
    refuse("it is truncated: it has ", file.size(), " of its ", header.file_bytes, " bytes");
  }
  if (file.size() > header.file_bytes) {
    refuse("it is damaged: ", file.size() - header.file_bytes, " bytes follow its end");
  }
  msgpack::require(header.version > 0 && sizeof header <= header.manifest_offset &&
                       header.manifest_offset <= header.program_offset &&
                       header.program_offset <= header.file_bytes,
                   "its parts are out of order");
  msgpack::require(header.file_bytes - header.manifest_offset <= kMostDescriptionBytes,
                   "its manifest and program take over 1 GiB");
  return header;
}

void check_place(const Weight& weight, int64_t data_end) {
  const auto extent = extent_of({weight.dtype, weight.sizes, weight.strides});
  msgpack::require(extent && extent->begin == 0 && weight.offset >= 0 &&
                       weight.offset % kAlignment == 0 && extent->end <= data_end - weight.offset,
                   "a weight lies outside its data");
}

Contents read_contents(std::string_view file, runtime::Threads& threads) {
  const Header header = read_header(file);
  if (checksum(file.substr(header.manifest_offset)) != header.description_checksum) {
    refuse("it is damaged: its manifest and program do not match their checksum");
  }
  Contents contents{
      header.version,
      deserialize_manifest(file.substr(0, header.program_offset).substr(header.manifest_offset)),
      runtime::deserialize_program(file.substr(header.program_offset))};
  const Manifest& manifest = contents.manifest;
  validate(manifest, contents.program);

  const std::string_view data = file.substr(0, header.manifest_offset);
  for (const Weight& weight : manifest.state) check_place(weight, std::ssize(data));
  for (const Weight& weight : manifest.weights) check_place(weight, std::ssize(data));
  if (block_checksums(data, threads) != manifest.checksums) {
    refuse("it is damaged: its weights do not match their checksums");
  }
  return contents;
}

}  // namespace

Contents read_package(std::string_view file, const std::string& name, runtime::Threads& threads) {
  try {
    return read_contents(file, threads);
  } catch (const UserError& error) {
    const std::string message = cat("cannot load ", name, ": ", error.what());
    if (error.kind() == ErrorKind::Value) throw Damaged(message);
    fail(error.kind(), message);
  }
}

void write_package(const std::filesystem::path& path, Manifest manifest,
                   const runtime::Program& program, std::span<const std::string_view> elements,
                   runtime::Threads& threads) {
  TF_CHECK(elements.size() == manifest.state.size() + manifest.weights.size());
  NewFile file(path);
  int64_t end = kAlignment;
  std::map<std::pair<const char*, size_t>, int64_t> offsets;
  for (size_t i = 0; i < elements.size(); ++i) {
    const std::string_view bytes = elements[i];
    const auto [place, is_new] = offsets.try_emplace({bytes.data(), bytes.size()}, end);
    if (is_new) {
      file.write(end, bytes);
      end += (std::ssize(bytes) + kAlignment - 1) / kAlignment * kAlignment;
    }
    const size_t states = manifest.state.size();
    (i < states ? manifest.state[i] : manifest.weights[i - states]).offset = place->second;
  }
  // This gives the file its length, and the manifest then overwrites it.
  file.write(end, " ");
  manifest.checksums = block_checksums(MappedFile(file.draft()).bytes().substr(0, end), threads);

  std::string description = serialize(manifest);
  Header header{.manifest_offset = static_cast<uint64_t>(end),
                .program_offset = end + description.size()};
  description += runtime::serialize(program, /*with_reports=*/false);
  seal(header, description);
  file.write(end, description);
  file.write(0, bytes_of(header));

  // A package that would not open must not replace one that does.
  read_package(MappedFile(file.draft()).bytes(), "the new " + path.string(), threads);
  file.commit();
}

void reseal(std::string& file) {
  if (file.size() < sizeof(Header)) return;
  Header header;
  std::memcpy(&header, file.data(), sizeof header);
  seal(header, std::string_view(file).substr(std::min(header.manifest_offset, file.size())));
  file.replace(0, sizeof header, bytes_of(header));
}

}  // namespace tilefuse::package
