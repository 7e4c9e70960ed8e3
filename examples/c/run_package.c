/* Runs a package on raw files of elements, and writes each output as one.
 *
 *   run_package bert.tfp 1x128 ids.bin output.bin
 *
 * After the package come the shape and the file of each input, and then a file for each output. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <tilefuse/runtime.h>

enum { MOST_PORTS = 64, MOST_AXES = 16 };

static const DLDevice cpu = {kDLCPU, 0};

static void stop(const char* subject, const char* problem) {
  fprintf(stderr, "%s: %s\n", subject, problem);
  exit(1);
}

static void check(tilefuse_status status) {
  if (status != TILEFUSE_OK) stop("run_package", tilefuse_error_message());
}

static size_t bytes_of(const DLTensor* tensor) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; ++axis) bytes *= (size_t)tensor->shape[axis];
  return bytes;
}

/* Gives a tensor on the device that the package wants it on. */
static DLManagedTensor* read_input(const tilefuse_package* package, const tilefuse_port* port,
                                   char* shape_text, const char* path) {
  int64_t shape[MOST_AXES];
  DLTensor tensor = {.device = cpu, .dtype = port->dtype, .shape = shape};
  while (*shape_text != '\0' && tensor.ndim < MOST_AXES) {
    shape[tensor.ndim++] = strtoll(shape_text, &shape_text, 10);
    if (*shape_text == 'x') ++shape_text;
  }
  if (*shape_text != '\0') stop(port->name, "a shape is written like 1x128");

  const size_t bytes = bytes_of(&tensor);
  FILE* file = fopen(path, "rb");
  tensor.data = malloc(bytes + 1);
  if (!file || !tensor.data || fread(tensor.data, 1, bytes + 1, file) != bytes) {
    stop(path, "cannot read a tensor of that shape");
  }
  fclose(file);

  DLManagedTensor* placed;
  check(tilefuse_copy(package, &tensor, port->device, NULL, &placed));
  free(tensor.data);
  return placed;
}

static void write_output(const tilefuse_package* package, const DLTensor* tensor, const char* name,
                         const char* path) {
  DLManagedTensor* copy;
  check(tilefuse_copy(package, tensor, cpu, NULL, &copy));
  const size_t bytes = bytes_of(tensor);
  FILE* file = fopen(path, "wb");
  if (!file || fwrite(copy->dl_tensor.data, 1, bytes, file) != bytes || fclose(file) != 0) {
    stop(path, "cannot write");
  }
  copy->deleter(copy);

  printf("%s ", name);
  for (int axis = 0; axis < tensor->ndim; ++axis) {
    printf("%s%" PRId64, axis > 0 ? "x" : "", tensor->shape[axis]);
  }
  printf("\n");
}

int main(int argc, char** argv) {
  if (argc < 2) stop("usage", "run_package PACKAGE [SHAPE INPUT]... [OUTPUT]...");
  tilefuse_package* package;
  tilefuse_instance* instance;
  check(tilefuse_package_open(argv[1], /*threads=*/0, /*gpu=*/0, &package));
  check(tilefuse_instance_create(package, &instance));

  size_t input_count, output_count;
  const tilefuse_port* input_ports = tilefuse_package_inputs(package, &input_count);
  const tilefuse_port* output_ports = tilefuse_package_outputs(package, &output_count);
  if (input_count > MOST_PORTS || output_count > MOST_PORTS) stop(argv[1], "too many tensors");
  if ((size_t)argc != 2 + 2 * input_count + output_count) {
    stop(argv[1], "give a shape and a file for each input, and a file for each output");
  }

  char** argument = argv + 2;
  DLManagedTensor* owners[MOST_PORTS];
  DLTensor inputs[MOST_PORTS];
  for (size_t i = 0; i < input_count; ++i, argument += 2) {
    owners[i] = read_input(package, &input_ports[i], argument[0], argument[1]);
    inputs[i] = owners[i]->dl_tensor;
  }

  DLManagedTensor* outputs[MOST_PORTS];
  check(tilefuse_run(instance, inputs, input_count, outputs, output_count, /*stream=*/NULL));

  for (size_t i = 0; i < output_count; ++i) {
    write_output(package, &outputs[i]->dl_tensor, output_ports[i].name, *argument++);
    outputs[i]->deleter(outputs[i]);
  }
  for (size_t i = 0; i < input_count; ++i) owners[i]->deleter(owners[i]);
  tilefuse_instance_destroy(instance);
  tilefuse_package_close(package);
  return 0;
}
