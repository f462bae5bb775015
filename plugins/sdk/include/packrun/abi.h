/* The C boundary between packrun and a plugin. Authors use model.h or dataset.h instead.
 *
 * Compatibility: within a major version nothing here is removed, reordered or given a new
 * meaning. A structure that starts with `size` may gain members at its end, which raises the
 * minor version; its reader uses only the members that `size` covers. The host loads a plugin of
 * the same major version and the same or an older minor version, built on the same LibTorch.
 *
 * Pointers passed to a function are valid until it returns. No exception crosses the boundary.
 */
#ifndef PACKRUN_ABI_H
#define PACKRUN_ABI_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PACKRUN_ABI_MAJOR 1
#define PACKRUN_ABI_MINOR 3

/* A plugin exports `const PackrunPlugin* packrun_plugin(void)`. */
#define PACKRUN_ENTRY_POINT "packrun_plugin"
/* The ELF section that holds its PackrunStamp, which the host reads without running anything. */
#define PACKRUN_STAMP_SECTION ".packrun_stamp"

enum { PACKRUN_KIND_MODEL = 1, PACKRUN_KIND_DATASET = 2 };

typedef struct PackrunStamp {
  uint32_t abi_major;
  uint32_t abi_minor;
  uint32_t kind;
  uint32_t torch_major;
  uint32_t torch_minor;
  uint32_t torch_patch;
  uint32_t cxx11_abi; /* _GLIBCXX_USE_CXX11_ABI */
} PackrunStamp;

/* 0 for success. A function that fails calls PackrunReply.error first. */
typedef int32_t PackrunStatus;

/* An at::Tensor. Whoever keeps one copies it, which shares the data and the autograd history. */
typedef struct PackrunTensor PackrunTensor;

typedef struct PackrunNamedTensor {
  const char* name;
  const PackrunTensor* tensor;
} PackrunNamedTensor;

typedef struct PackrunTensors {
  const PackrunNamedTensor* items;
  size_t count;
} PackrunTensors;

enum {
  PACKRUN_TYPE_NONE = 0,
  PACKRUN_TYPE_BOOLEAN = 1,
  PACKRUN_TYPE_INTEGER = 2,
  PACKRUN_TYPE_REAL = 3,
  PACKRUN_TYPE_TEXT = 4,
  PACKRUN_TYPE_PATH = 5, /* a file or folder that exists; it arrives as absolute text */
  PACKRUN_TYPE_LIST = 6
};

typedef struct PackrunValue {
  uint32_t type;
  int64_t integer; /* also a boolean */
  double real;
  const char* text; /* UTF-8 */
  const struct PackrunValue* items;
  size_t item_count;
} PackrunValue;

typedef struct PackrunSetting {
  const char* name;
  PackrunValue value;
} PackrunSetting;

/* Every declared parameter that was given or has a default. */
typedef struct PackrunSettings {
  const PackrunSetting* items;
  size_t count;
} PackrunSettings;

typedef struct PackrunParameter {
  size_t size;
  const char* name; /* dots nest: "train.x" is written {train: {x: ...}} */
  const char* help;
  uint32_t type; /* of each item, for a list */
  uint32_t is_list;
  uint32_t required;
  PackrunValue default_value; /* PACKRUN_TYPE_NONE if there is none */
  PackrunValue choices;       /* a list of text; empty allows any */
  double minimum;             /* both ends are allowed */
  double maximum;
  /* Empty, or the full name of a parameter which, when it is set, makes this path plain text. */
  const char* text_if_set;
} PackrunParameter;

/* One tensor of a batch, as the model will get it. */
typedef struct PackrunField {
  size_t size;
  const char* name;
  const int64_t* shape; /* of one sample */
  size_t rank;
  int64_t value_count; /* 0 for float32; for int64, one more than the largest value (at least 1) */
} PackrunField;

/* What a model is being built for. */
typedef struct PackrunTask {
  size_t size;
  const PackrunField* const* inputs; /* every field but the target */
  size_t input_count;
  const PackrunField* target; /* null if there is none */
  int64_t classes;            /* 0 unless the target holds class labels */
  uint32_t trains;            /* whether it will run in training mode */
  uint32_t evaluates;         /* whether it will run in evaluation mode */
  const int64_t* batch_sizes; /* each size that will occur */
  size_t batch_size_count;
  uint32_t may_fuse; /* since 1.3: 0 under `fuse: never` */
} PackrunTask;

/* One column of a dataset whose input "x" is a table. */
typedef struct PackrunColumn {
  size_t size;
  const char* name;
  uint32_t is_categorical; /* its cells are then positions in `categories` */
  const char* const* categories;
  size_t category_count;
} PackrunColumn;

/* What a dense layer has beside its activation. A tensor that it lacks is an undefined one. */
typedef struct PackrunDenseOptions {
  size_t size;
  double dropout;   /* after the activation */
  const char* norm; /* before it: "batch", "layer", or empty */
  const PackrunTensor* norm_weight;
  const PackrunTensor* norm_bias;
  double eps;
  double momentum;
  const PackrunTensor* running_mean;
  const PackrunTensor* running_var;
  const PackrunTensor* num_batches_tracked;
} PackrunDenseOptions;

/* Bits of PackrunModelTable.traits. */
enum {
  PACKRUN_MODEL_NOT_CAPTURABLE = 1, /* a replay of one recorded step would be wrong */
  PACKRUN_MODEL_HAS_LOSS = 2,
  PACKRUN_MODEL_FIXED_WEIGHTS = 4, /* its first weights do not depend on the seed */
  PACKRUN_MODEL_FIXED_BATCH = 8,   /* it takes no batch size but the task's */
  PACKRUN_MODEL_FUSES = 16 /* since 1.3: on a GPU it would round otherwise without `may_fuse` */
};

/* The `which` of PackrunModelTable.state. */
enum {
  PACKRUN_STATE_PARAMETERS = 0, /* trained if they require a gradient; a tied one has each name */
  PACKRUN_STATE_BUFFERS = 1,    /* saved with the weights */
  PACKRUN_STATE_TRANSIENT = 2   /* buffers that are not saved */
};

/* How a plugin answers. Each function says which of these it calls. */
typedef struct PackrunReply {
  size_t size;
  void* context;
  /* `parameter` names the setting to blame, or is empty. */
  void (*error)(void* context, const char* parameter, const char* message);
  void (*warning)(void* context, const char* parameter, const char* message);
  void (*parameter)(void* context, const PackrunParameter* parameter);
  void (*tensor)(void* context, const char* name, const PackrunTensor* tensor);
  /* Since 1.1. */
  void (*dense_layer)(void* context, const PackrunTensor* weight, const PackrunTensor* bias,
                      const char* activation);
  /* Since 1.1, during `forward`. The thread's later operators belong to the branch `index`, counted
   * from 0; a negative index ends the branches. None may use what another makes. */
  void (*branch)(void* context, int64_t index);
  /* Since 1.2. */
  void (*column)(void* context, const PackrunColumn* column);
  void (*class_name)(void* context, const char* name);
  /* Since 1.3, during `create`. Both become part of the identity of the job's result. */
  void (*also_reads)(void* context, const char* path);
  void (*corrects)(void* context, const char* fault);
  /* Since 1.3, for the `dense_layer` that came last. */
  void (*dense_options)(void* context, const PackrunDenseOptions* options);
} PackrunReply;

/* One thread at a time calls a model, but not always the same one. */
typedef struct PackrunModelTable {
  size_t size;
  /* Builds on the CPU, drawing from LibTorch's default generator. */
  PackrunStatus (*create)(PackrunSettings settings, const PackrunTask* task,
                          const PackrunReply* reply, void** model);
  void (*destroy)(void* model);
  PackrunStatus (*traits)(void* model, const PackrunReply* reply, uint32_t* traits);
  /* Replies with tensors, which the host reads and updates in place. */
  PackrunStatus (*state)(void* model, uint32_t which, const PackrunReply* reply);
  /* `device` is as LibTorch spells it: "cpu", "cuda:0". */
  PackrunStatus (*move_to)(void* model, const char* device, const PackrunReply* reply);
  PackrunStatus (*set_training)(void* model, uint32_t training, const PackrunReply* reply);
  /* Replies with the outputs. The first is the prediction that the built-in losses read. */
  PackrunStatus (*forward)(void* model, PackrunTensors batch, const PackrunReply* reply);
  /* Replies with one scalar: the mean over the batch. */
  PackrunStatus (*loss)(void* model, PackrunTensors outputs, PackrunTensors batch,
                        const PackrunReply* reply);
  /* Replies with a named scalar for each of the model's own metrics: means over the batch. */
  PackrunStatus (*metrics)(void* model, PackrunTensors outputs, PackrunTensors batch,
                           const PackrunReply* reply);
  /* Since 1.1, and may be null. Replies with each dense layer, if the model is nothing but those.
   */
  PackrunStatus (*dense_layers)(void* model, const PackrunReply* reply);
} PackrunModelTable;

/* Any number of threads may call a dataset at once. Splits are "train", "val" and "test". */
typedef struct PackrunDatasetTable {
  size_t size;
  PackrunStatus (*create)(PackrunSettings settings, const PackrunReply* reply, void** dataset);
  void (*destroy)(void* dataset);
  /* 0 for a split that it does not have. */
  PackrunStatus (*sample_count)(void* dataset, const char* split, const PackrunReply* reply,
                                int64_t* count);
  /* 0 leaves it to the host to tell from the labels. */
  PackrunStatus (*class_count)(void* dataset, const PackrunReply* reply, int64_t* count);
  /* `indices` is int64. Replies with CPU tensors that have a row for each. */
  PackrunStatus (*read)(void* dataset, const char* split, const PackrunTensor* indices,
                        const PackrunReply* reply);
  /* Since 1.2, and may be null. Replies with each column, if "x" is a table, and with the name of
   * each class, if they have names. A table's cell may be NaN, for a missing value. */
  PackrunStatus (*legend)(void* dataset, const PackrunReply* reply);
} PackrunDatasetTable;

typedef struct PackrunPlugin {
  uint32_t abi_major;
  uint32_t abi_minor;
  size_t size;
  const char* help; /* one line */
  /* Replies with each parameter. */
  PackrunStatus (*describe)(const PackrunReply* reply);
  const PackrunModelTable* model; /* exactly one of these two is set */
  const PackrunDatasetTable* dataset;
} PackrunPlugin;

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif
