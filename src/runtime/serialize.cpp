// The stored form of a Program. Packages of every earlier release must go on opening, so:
//
// - A name here is never changed or removed, and neither is a field's default.
// - A new field's default means what Programs meant before it, and `validate` checks its range.
// - A field that running does not need is marked Use::Report, and is then free of these rules.

#include "runtime/serialize.h"

#include "runtime/validate.h"
#include "support/stored.h"

namespace tilefuse::stored {

using namespace runtime;
using sym::Instruction;
using sym::Tiling;

// Sizes.

template <>
constexpr auto kNamed<sym::Fn> = sym::function_named;
template <>
constexpr auto kNames<Instruction::Kind> = std::array{
    Name{Instruction::Kind::Constant, "constant"},
    Name{Instruction::Kind::Symbol, "symbol"},
    Name{Instruction::Kind::Apply, "apply"},
};
template <>
constexpr auto kFields<Instruction> = std::tuple{
    Field{"kind", &Instruction::kind},
    Field{"fn", &Instruction::fn},
    Field{"a", &Instruction::a},
    Field{"b", &Instruction::b},
    Field{"constant", &Instruction::constant},
};
template <>
constexpr auto kFields<Tiling::Loop> = std::tuple{
    Field{"counter", &Tiling::Loop::counter},
    Field{"extent", &Tiling::Loop::extent},
};
template <>
constexpr auto kFields<Tiling::Axis> = std::tuple{
    Field{"stride", &Tiling::Axis::stride},
    Field{"count", &Tiling::Axis::count},
};
template <>
constexpr auto kFields<Tiling::Boxes> = std::tuple{
    Field{"loops", &Tiling::Boxes::loops},
    Field{"start", &Tiling::Boxes::start},
    Field{"axes", &Tiling::Boxes::axes},
};
template <>
constexpr auto kFields<Tiling> = std::tuple{
    Field{"tape", &Tiling::tape},
    Field{"inputs", &Tiling::inputs},
    Field{"families", &Tiling::families},
    Field{"size", &Tiling::size},
};
template <>
constexpr auto kFields<TilingCheck> = std::tuple{
    Field{"tiling", &TilingCheck::tiling},
    Field{"inputs", &TilingCheck::inputs},
    Field{"symbol", &TilingCheck::symbol},
};

// Kernels.

template <>
constexpr auto kNames<ErrorKind> = std::array{
    Name{ErrorKind::Runtime, "runtime"},
    Name{ErrorKind::Value, "value"},
    Name{ErrorKind::Index, "index"},
    Name{ErrorKind::Unsupported, "unsupported"},
    Name{ErrorKind::OutOfBounds, "out_of_bounds"},
};
template <>
constexpr auto kFields<CpuCode::Failure> = std::tuple{
    Field{"kind", &CpuCode::Failure::kind},
    Field{"message", &CpuCode::Failure::message},
};
template <>
constexpr auto kFields<CpuCode> = std::tuple{
    Field{"object", &CpuCode::object, Use::Binary},
    Field{"failures", &CpuCode::failures},
};
template <>
constexpr std::string_view kAlternative<CpuCode> = "cpu";
template <>
constexpr auto kFields<CudaCode::TensorMapType> = std::tuple{
    Field{"element_type", &CudaCode::TensorMapType::element_type},
    Field{"element_bytes", &CudaCode::TensorMapType::element_bytes},
    Field{"swizzle", &CudaCode::TensorMapType::swizzle},
    Field{"is_packed", &CudaCode::TensorMapType::is_packed},
    Field{"block", &CudaCode::TensorMapType::block},
};
template <>
constexpr auto kFields<CudaCode> = std::tuple{
    Field{"cubin", &CudaCode::cubin, Use::Binary},
    Field{"entry", &CudaCode::entry},
    Field{"num_warps", &CudaCode::num_warps},
    Field{"shared_bytes", &CudaCode::shared_bytes},
    Field{"num_ctas", &CudaCode::num_ctas},
    Field{"scratch_bytes", &CudaCode::scratch_bytes},
    Field{"cooperative", &CudaCode::cooperative},
    Field{"tensor_maps", &CudaCode::tensor_maps},
    Field{"refusal", &CudaCode::refusal},
    Field{"starts_early", &CudaCode::starts_early},
    Field{"registers", &CudaCode::registers, Use::Report},
    Field{"spills", &CudaCode::spills, Use::Report},
};
template <>
constexpr std::string_view kAlternative<CudaCode> = "cuda";
template <>
constexpr auto kNames<ParamType> = std::array{
    Name{ParamType::Pointer, "pointer"},
    Name{ParamType::I1, "i1"},
    Name{ParamType::I8, "i8"},
    Name{ParamType::I16, "i16"},
    Name{ParamType::I32, "i32"},
    Name{ParamType::I64, "i64"},
    Name{ParamType::F16, "f16"},
    Name{ParamType::BF16, "bf16"},
    Name{ParamType::F32, "f32"},
    Name{ParamType::F64, "f64"},
    Name{ParamType::TensorMap, "tensor_map"},
};
template <>
constexpr auto kFields<Param> = std::tuple{
    Field{"argument", &Param::argument},
    Field{"type", &Param::type},
    Field{"pads_with_nan", &Param::pads_with_nan},
    Field{"rounds_to_tf32", &Param::rounds_to_tf32},
};
template <>
constexpr auto kFields<Kernel> = std::tuple{
    Field{"params", &Kernel::params},
    Field{"code", &Kernel::code},
};

// Values.

template <>
constexpr auto kNames<Storage> = std::array{
    Name{Storage::Input, "input"},         Name{Storage::Constant, "constant"},
    Name{Storage::Workspace, "workspace"}, Name{Storage::Tensor, "tensor"},
    Name{Storage::Result, "result"},
};
template <>
constexpr auto kFields<Buffer> = std::tuple{
    Field{"storage", &Buffer::storage},       Field{"device", &Buffer::device},
    Field{"dtype", &Buffer::dtype},           Field{"sizes", &Buffer::sizes},
    Field{"strides", &Buffer::strides},       Field{"bytes", &Buffer::bytes},
    Field{"first_step", &Buffer::first_step}, Field{"last_step", &Buffer::last_step},
};
template <>
constexpr auto kFields<TensorRef> = std::tuple{
    Field{"buffer", &TensorRef::buffer}, Field{"dtype", &TensorRef::dtype},
    Field{"sizes", &TensorRef::sizes},   Field{"strides", &TensorRef::strides},
    Field{"offset", &TensorRef::offset},
};
template <>
constexpr std::string_view kAlternative<TensorRef> = "view";
template <>
constexpr auto kFields<BufferRef> = std::tuple{
    Field{"buffer", &BufferRef::buffer},
};
template <>
constexpr std::string_view kAlternative<BufferRef> = "buffer";
template <>
constexpr auto kNames<ScalarRef::Type> = std::array{
    Name{ScalarRef::Type::Int, "int"},
    Name{ScalarRef::Type::Bool, "bool"},
    Name{ScalarRef::Type::Real, "real"},
};
template <>
constexpr auto kFields<ScalarRef> = std::tuple{
    Field{"slot", &ScalarRef::slot},
    Field{"type", &ScalarRef::type},
};
template <>
constexpr std::string_view kAlternative<ScalarRef> = "scalar";
template <>
constexpr std::string_view kAlternative<std::vector<ScalarRef>> = "scalars";
template <>
constexpr auto kFields<ObjectRef> = std::tuple{
    Field{"index", &ObjectRef::index},
};
template <>
constexpr std::string_view kAlternative<ObjectRef> = "object";

// Steps.

template <>
constexpr auto kNames<Specialize> = std::array{
    Name{Specialize::Nothing, "nothing"},     Name{Specialize::Width, "width"},
    Name{Specialize::Alignment, "alignment"}, Name{Specialize::Triton, "triton"},
    Name{Specialize::Value, "value"},
};
template <>
constexpr auto kFields<LaunchArgument> = std::tuple{
    Field{"buffer", &LaunchArgument::buffer},
    Field{"value", &LaunchArgument::value},
    Field{"specialize", &LaunchArgument::specialize},
};
template <>
constexpr auto kFields<Variant> = std::tuple{
    Field{"key", &Variant::key},
    Field{"kernel", &Variant::kernel},
};
template <>
constexpr auto kFields<Config> = std::tuple{
    Field{"label", &Config::label},
    Field{"grid", &Config::grid},
    Field{"variants", &Config::variants},
    Field{"enabled", &Config::enabled},
};
template <>
constexpr auto kFields<Tuning> = std::tuple{
    Field{"key", &Tuning::key},
    Field{"written", &Tuning::written},
    Field{"reset_to_zero", &Tuning::reset_to_zero},
    Field{"identity", &Tuning::identity},
};
template <>
constexpr auto kFields<Launch> = std::tuple{
    Field{"device", &Launch::device},   Field{"arguments", &Launch::arguments},
    Field{"configs", &Launch::configs}, Field{"tuning", &Launch::tuning},
    Field{"work", &Launch::work},
};
template <>
constexpr std::string_view kAlternative<Launch> = "launch";
template <>
constexpr auto kNames<Activation> = std::array{
    Name{Activation::None, "none"},
    Name{Activation::TanhGelu, "tanh_gelu"},
};
template <>
constexpr auto kFields<Matmul> = std::tuple{
    Field{"a", &Matmul::a},
    Field{"b", &Matmul::b},
    Field{"addend", &Matmul::addend},
    Field{"out", &Matmul::out},
    Field{"alpha", &Matmul::alpha},
    Field{"beta", &Matmul::beta},
    Field{"activation", &Matmul::activation},
};
template <>
constexpr std::string_view kAlternative<Matmul> = "matmul";
template <>
constexpr auto kFields<LibraryCall::Argument> = std::tuple{
    Field{"value", &LibraryCall::Argument::value},
    Field{"optional", &LibraryCall::Argument::optional},
};
template <>
constexpr auto kFields<LibraryCall> = std::tuple{
    Field{"op", &LibraryCall::op},
    Field{"overload", &LibraryCall::overload},
    Field{"arguments", &LibraryCall::arguments},
    Field{"results", &LibraryCall::results},
    Field{"integer_results", &LibraryCall::integer_results},
};
template <>
constexpr std::string_view kAlternative<LibraryCall> = "library_call";
template <>
constexpr auto kFields<Fallback> = std::tuple{
    Field{"id", &Fallback::id},
    Field{"operands", &Fallback::operands},
    Field{"results", &Fallback::results},
};
template <>
constexpr std::string_view kAlternative<Fallback> = "fallback";
template <>
constexpr auto kFields<ReadScalar> = std::tuple{
    Field{"source", &ReadScalar::source},
    Field{"symbol", &ReadScalar::symbol},
};
template <>
constexpr std::string_view kAlternative<ReadScalar> = "read_scalar";
template <>
constexpr auto kFields<Check> = std::tuple{
    Field{"condition", &Check::condition},
    Field{"message", &Check::message},
};
template <>
constexpr std::string_view kAlternative<Check> = "check";
template <>
constexpr auto kNames<StepKind> = std::array{
    Name{StepKind::Generated, "generated"},
    Name{StepKind::User, "user"},
    Name{StepKind::Library, "library"},
    Name{StepKind::Fallback, "fallback"},
};
template <>
constexpr auto kFields<Step> = std::tuple{
    Field{"name", &Step::name},
    Field{"kind", &Step::kind},
    Field{"ops", &Step::ops, Use::Report},
    Field{"unfused", &Step::unfused, Use::Report},
    Field{"calls", &Step::calls, Use::Report},
    Field{"notes", &Step::notes, Use::Report},
    Field{"enabled", &Step::enabled},
    Field{"action", &Step::action},
};
template <>
constexpr auto kFields<Choice::Way> = std::tuple{
    Field{"label", &Choice::Way::label},
    Field{"end", &Choice::Way::end},
    Field{"open", &Choice::Way::open},
};
template <>
constexpr auto kFields<Choice> = std::tuple{
    Field{"begin", &Choice::begin},
    Field{"ways", &Choice::ways},
    Field{"size", &Choice::size},
    Field{"identity", &Choice::identity},
};

// Reports.

template <>
constexpr auto kFields<Origin> = std::tuple{
    Field{"file", &Origin::file},
    Field{"line", &Origin::line},
    Field{"module", &Origin::module},
};
template <>
constexpr auto kFields<Watch> = std::tuple{
    Field{"step", &Watch::step},         Field{"call", &Watch::call},
    Field{"name", &Watch::name},         Field{"place", &Watch::place},
    Field{"dtype", &Watch::dtype},       Field{"sizes", &Watch::sizes},
    Field{"strides", &Watch::strides},   Field{"offset", &Watch::offset},
    Field{"findings", &Watch::findings}, Field{"position", &Watch::position},
    Field{"raises", &Watch::raises},     Field{"suspects", &Watch::suspects},
};

template <>
constexpr auto kFields<Program> = std::tuple{
    Field{"tape", &Program::tape},
    Field{"tilings", &Program::tilings},
    Field{"buffers", &Program::buffers},
    Field{"object_count", &Program::object_count},
    Field{"inputs", &Program::inputs},
    Field{"constants", &Program::constants},
    Field{"kernels", &Program::kernels},
    Field{"steps", &Program::steps},
    Field{"outputs", &Program::outputs},
    Field{"choices", &Program::choices},
    Field{"origins", &Program::origins, Use::Report},
    Field{"watches", &Program::watches, Use::Report},
};

}  // namespace tilefuse::stored

namespace tilefuse::runtime {

std::string serialize(const Program& program, bool with_reports) {
  return stored::encode(program, with_reports);
}

std::string serialize(const Kernel& kernel) { return stored::encode(kernel); }

Program deserialize_program(std::string_view bytes) {
  auto program = stored::decode<Program>(bytes);
  validate(program);
  return program;
}

Kernel deserialize_kernel(std::string_view bytes) {
  auto kernel = stored::decode<Kernel>(bytes);
  validate(kernel);
  return kernel;
}

}  // namespace tilefuse::runtime
