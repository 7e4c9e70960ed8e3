#include "cpu/diagnostics.h"

#include <algorithm>
#include <cstring>

#include "cpu/floats.h"
#include "runtime/cpu_abi.h"

namespace tilefuse::cpu {

using tile::Op;
using tile::OpKind;
namespace abi = runtime::cpu_abi;

namespace {

const char* access_name(const Op& op) {
  switch (op.kind) {
    case OpKind::Load: return "load";
    case OpKind::Store: return "store";
    case OpKind::AtomicRmw:
    case OpKind::AtomicCas: return "atomic";
    default: return nullptr;
  }
}

std::string param_name(const tile::Function& function, int param) {
  const bool named =
      param < std::ssize(function.param_names) && !function.param_names[param].empty();
  return named ? cat("'", function.param_names[param], "'") : cat(param);
}

template <typename T>
void append_bytes(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

}  // namespace

void emit_assert(Context& context, const Op& op, Val holds) {
  const Val fails = ~context.code.all(holds);
  const std::string& message = op.attrs.text("message");
  if (op.attrs.has("error")) {
    return context.fail_if(fails, {static_cast<ErrorKind>(op.attrs.integer("error")), message});
  }
  const std::string text =
      cat("device assertion failed: ", message, describe_place(context.module, op.location));
  context.fail_if(fails, {ErrorKind::Runtime, text}, [&] { context.blame_program(); });
}

void emit_print(Context& context, const Op& op) {
  Code& code = context.code;
  const Val prefix = code.data(op.attrs.text("prefix") + '\0');
  const auto print = [&](const abi::PrintFormat& format, const tile::Shape& shape, Val element,
                         Val word) {
    std::string bytes;
    append_bytes(bytes, format);
    for (const tile::Dim dim : shape) append_bytes(bytes, dim);
    code.call(context.frame_field(offsetof(abi::Frame, print), kPointer), std::nullopt,
              {context.frame(), context.program, prefix, code.data(bytes), element, word});
  };
  if (op.operands.empty()) print({}, {}, code.index(0), code.index(0));

  for (size_t i = 0; i < op.operands.size(); ++i) {
    const tile::Type& type = context.type(op.operands[i]);
    TF_CHECK(static_size(type.shape), "a printed tile has a run-time extent");
    const bool hex = type.is_pointer() || (op.attrs.has("hex") && op.attrs.integer("hex") != 0);
    const bool is_signed = op.attrs.has("isSigned") && op.attrs.list("isSigned").at(i) != 0;
    const abi::PrintAs as = hex                     ? abi::PrintAs::Hex
                            : is_float(type.scalar) ? abi::PrintAs::Float
                            : is_signed             ? abi::PrintAs::Signed
                                                    : abi::PrintAs::Unsigned;
    const abi::PrintFormat format{static_cast<int64_t>(as), element_bytes(type),
                                  op.operands.size() > 1 ? static_cast<int64_t>(i) : -1,
                                  type.rank()};
    code.loop(code.index(0), context.elements(type.shape), 1, [&](Val element) {
      Val value = context[op.operands[i]];
      if (type.is_tile()) {
        value =
            load_scratch(register_type(type), code.offset(value, element * element_bytes(type)));
      }
      if (as == abi::PrintAs::Float) value = convert(widen(value, type.scalar), kF64);
      const Sign sign = as == abi::PrintAs::Signed ? Sign::Signed : Sign::Unsigned;
      print(format, type.shape, element,
            convert(bitcast(value, value.type().as_int()), kI64, sign));
    });
  }
}

void check_bounds(Context& context, const Op& access, const Lanes& pointers, Val mask) {
  const std::set<int>& origins = context.analysis.origins(access.operands[0]);
  if (!context.options.check_bounds || origins.empty() ||
      origins.contains(Analysis::kUnknownOrigin)) {
    return;
  }
  Code& code = context.code;
  const tile::Function& kernel = context.module.kernel();
  const int bytes = element_bytes(context.type(access.operands[0]).pointee());
  const Val table = context.frame_field(offsetof(abi::Frame, bounds), kPointer);
  const auto within = [&](int param, Val lowest, Val highest) {
    const Val bounds = code.offset(table, param * sizeof(abi::Bounds));
    const Val begin = code.load(kI64, code.offset(bounds, offsetof(abi::Bounds, begin)));
    const Val end = code.load(kI64, code.offset(bounds, offsetof(abi::Bounds, end)));
    return ~below_unsigned(lowest, begin) & below_unsigned(highest, end) &
           below_unsigned(highest + (bytes - 1), end);
  };

  const auto check_each_lane = [&] {
    const int lanes = std::max(pointers.value.lanes(), mask.lanes());
    code.loop(code.index(0), code.index(lanes), 1, [&](Val lane) {
      const Val address = bitcast(pointers.first ? code.offset(pointers.first, pointers.step * lane)
                                                 : code.extract(pointers.value, lane),
                                  kI64);
      Val outside = code.extract(mask, lane);
      std::vector<std::string> names;
      for (const int param : origins) {
        outside = outside & ~within(param, address, address);
        names.push_back(param_name(kernel, param));
      }
      const std::string message =
          cat("out-of-bounds ", access_name(access), " through argument ", join(names, " or "),
              describe_place(context.module, access.location));
      context.fail_if(outside, {ErrorKind::OutOfBounds, message}, [&] {
        const Val argument = bitcast(context[kernel.params()[*origins.begin()]], kI64);
        context.set_frame_field(offsetof(abi::Frame, failed_offset), (address - argument) / bytes);
        context.blame_program();
      });
    });
  };

  Val suspect = code.boolean(true);
  if (pointers.first) {
    const Val first = bitcast(pointers.first, kI64);
    const Val reach = pointers.step * (pointers.value.lanes() - 1);
    suspect = ~within(*origins.begin(), first + min(reach, 0), first + max(reach, 0));
  } else if (!pointers.is_uniform()) {
    const Val addresses = bitcast(pointers.value, kI64);
    suspect = code.any(mask & ~within(*origins.begin(), addresses, addresses));
  }
  code.when(suspect, check_each_lane, {}, Odds::Unlikely);
}

std::vector<std::string> unchecked_accesses(const tile::Module& module, const Analysis& analysis) {
  std::vector<std::string> found;
  walk(module.kernel().body, [&](const Op& op) {
    if (access_name(op) == nullptr) return;
    if (!analysis.origins(op.operands[0]).contains(Analysis::kUnknownOrigin)) return;
    std::string text = cat(access_name(op), describe_place(module, op.location));
    if (std::ranges::count(found, text) == 0) found.push_back(std::move(text));
  });
  return found;
}

}  // namespace tilefuse::cpu
