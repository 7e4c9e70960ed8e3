/* Runs the packages that `tilefuse.export` writes, with no Python, PyTorch or compiler.
 *
 * A package holds machine code. Open only those that you trust.
 *
 * Every function may be called from any thread. None throws or aborts. Handles may be released in
 * any order: an instance keeps its package alive, and a tensor its memory. */

#ifndef TILEFUSE_RUNTIME_H
#define TILEFUSE_RUNTIME_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

/* It grows when something is added. Nothing here is ever changed or removed. */
#define TILEFUSE_API_VERSION 1

#define TILEFUSE_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  TILEFUSE_OK = 0,
  TILEFUSE_ERROR_ARGUMENT = 1,    /* An input or another argument does not fit. */
  TILEFUSE_ERROR_FILE = 2,        /* The system could not read the file. */
  TILEFUSE_ERROR_DAMAGED = 3,     /* It is truncated, damaged, or no package. */
  TILEFUSE_ERROR_UNSUPPORTED = 4, /* It needs a newer release, another processor, or a library. */
  TILEFUSE_ERROR_MEMORY = 5,
  TILEFUSE_ERROR_RUN = 6,     /* A check in the model failed, or the GPU reported an error. */
  TILEFUSE_ERROR_INTERNAL = 7 /* A bug in Tilefuse. */
} tilefuse_status;

/* Says why this thread's last failed call failed. It is valid until the next one fails. */
TILEFUSE_API const char* tilefuse_error_message(void);

/* Code and weights, which all of its instances share. */
typedef struct tilefuse_package tilefuse_package;

/* Maps the file and checks all of it. `threads` is how many run its CPU code, the caller included,
 * and 0 gives one for each core. `gpu` is the index of the device, if the package needs one. */
TILEFUSE_API tilefuse_status tilefuse_package_open(const char* path, int threads, int gpu,
                                                   tilefuse_package** package);
/* Does nothing with NULL. */
TILEFUSE_API void tilefuse_package_close(tilefuse_package* package);

/* An input or an output. A number is a tensor of rank 0 on the CPU. */
typedef struct {
  const char* name;
  DLDataType dtype;
  DLDevice device;
  int ndim;
  const int64_t* shape; /* With -1 for a length that differs from call to call. */
  int is_written;       /* Whether the model changes this input's elements in place. */
  const void* reserved[4];
} tilefuse_port;

/* Each gives an array of `*count` ports, which lives as long as the package. */
TILEFUSE_API const tilefuse_port* tilefuse_package_inputs(const tilefuse_package* package,
                                                          size_t* count);
TILEFUSE_API const tilefuse_port* tilefuse_package_outputs(const tilefuse_package* package,
                                                           size_t* count);

/* One copy of the buffers that the model changes, such as a KV cache, as they were at export. */
typedef struct tilefuse_instance tilefuse_instance;

TILEFUSE_API tilefuse_status tilefuse_instance_create(const tilefuse_package* package,
                                                      tilefuse_instance** instance);
/* Does nothing with NULL. */
TILEFUSE_API void tilefuse_instance_destroy(tilefuse_instance* instance);

/* Runs the model. Calls on one instance run side by side, or take turns if it has state.
 *
 * The inputs are in the order of the ports, and may have any strides. The outputs are contiguous,
 * and are yours: release each with `output->deleter(output)`. After a failure they are all NULL.
 *
 * GPU work is queued on `stream`, a CUstream or cudaStream_t, and may not have finished when this
 * returns. Once you release an output, later work on that stream may reuse its memory. */
TILEFUSE_API tilefuse_status tilefuse_run(tilefuse_instance* instance, const DLTensor* inputs,
                                          size_t input_count, DLManagedTensor** outputs,
                                          size_t output_count, void* stream);

/* Makes a contiguous copy on `device`, so that a program needs no CUDA toolkit to reach a GPU. A
 * copy from one device to another follows the work on `stream`, and has finished on return. */
TILEFUSE_API tilefuse_status tilefuse_copy(const tilefuse_package* package, const DLTensor* tensor,
                                           DLDevice device, void* stream, DLManagedTensor** copy);

#ifdef __cplusplus
}
#endif

#endif
