// One call of an op, as the kernels want it: plain pointers, and TensorFlow's threads.
#pragma once

#include <functional>

#include "numbers.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"
#include "tensorflow/core/util/work_sharder.h"

namespace hvbench {

namespace tf = tensorflow;

class Call {
 public:
  explicit Call(tf::OpKernelContext* context) : context_(context) {}

  int inputs() const { return context_->num_inputs(); }
  const tf::TensorShape& shape(int input) const { return context_->input(input).shape(); }
  int64_t size(int input, int axis) const {
    require(axis < shape(input).dims(), "an input has too few axes");
    return shape(input).dim_size(axis);
  }

  // The kernels check no bounds, so each input must hold exactly as many values as they will read.
  template <class T>
  const T* input(int number, int64_t count) const {
    require(shape(number).num_elements() == count, "the inputs' shapes do not fit each other");
    return static_cast<const T*>(context_->input(number).data());
  }

  template <class T>
  T scalar(int number) const {
    return *input<T>(number, 1);
  }

  // Three inputs, from `number` on.
  Mask mask(int number) const {
    const uint32_t* keys = input<uint32_t>(number, 2);
    return {keys[0], keys[1], scalar<uint32_t>(number + 1), scalar<float>(number + 2)};
  }

  // In the memory of input `reusing`, if nothing else needs that.
  template <class T>
  T* output(int number, const tf::TensorShape& shape, int reusing = -1) const {
    tf::Tensor* tensor;
    const absl::Status status = reusing < 0
                                    ? context_->allocate_output(number, shape, &tensor)
                                    : context_->forward_input_or_allocate_output({reusing}, number, shape, &tensor);
    check(status);
    return static_cast<T*>(tensor->data());
  }

  // To be changed in place. Whoever still holds the old values, such as a save under way, keeps them.
  template <class T = float>
  T* variable(int number, int64_t count) const {
    constexpr tf::DataType type = tf::DataTypeToEnum<T>::value;
    tf::core::RefCountPtr<tf::Var> variable;
    check(tf::LookupResource(context_, context_->input(number).scalar<tf::ResourceHandle>()(), &variable));
    tf::Tensor& values = *variable->tensor();
    require(values.dtype() == type && values.NumElements() == count, "a variable does not fit the other inputs");
    if (!values.RefCountIsOne()) {
      tf::Tensor copy;
      check(context_->allocate_temp(type, values.shape(), &copy));
      std::copy_n(static_cast<const T*>(values.data()), count, static_cast<T*>(copy.data()));
      values = copy;
    }
    return static_cast<T*>(values.data());
  }

  template <class T>
  T* zeros(int number, const tf::TensorShape& shape) const {
    T* values = output<T>(number, shape);
    std::fill_n(values, shape.num_elements(), T{});
    return values;
  }

  void in_parallel(int64_t count, int64_t cycles_each, std::function<void(int64_t, int64_t)> work) const {
    const auto* threads = context_->device()->tensorflow_cpu_worker_threads();
    tf::Shard(threads->num_threads, threads->workers, count, cycles_each, work);
  }

  // A sum over items is kept apart for each of `parts` runs of them, so that it does not depend on the threads.
  template <class Work>
  void in_parts(int64_t count, int64_t parts, int64_t cycles_each, Work work) const {
    in_parallel(parts, cycles_each * (count / parts + 1), [&](int64_t first, int64_t end) {
      for (int64_t part = first; part < end; ++part)
        for (int64_t item = part * count / parts; item < (part + 1) * count / parts; ++item) work(item, part);
    });
  }

  static void require(bool condition, const char* otherwise) {
    if (!condition) throw absl::InvalidArgumentError(otherwise);
  }

 private:
  static void check(const absl::Status& status) {
    if (!status.ok()) throw status;
  }

  tf::OpKernelContext* context_;
};

template <void (*run)(const Call&)>
struct Kernel : tf::OpKernel {
  using tf::OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* context) override {
    try {
      run(Call(context));
    } catch (const absl::Status& status) {
      context->SetStatus(status);
    } catch (const std::bad_alloc&) {
      context->SetStatus(absl::ResourceExhaustedError("out of memory in a kernel"));
    }
  }
};

}  // namespace hvbench

#define HVBENCH_FLOAT_OP(name, function)                                        \
  REGISTER_KERNEL_BUILDER(Name(name).Device(tf::DEVICE_CPU), Kernel<function>); \
  REGISTER_OP(name).SetShapeFn(tf::shape_inference::UnknownShape)

#define HVBENCH_OP(name, function)                                                                                \
  REGISTER_KERNEL_BUILDER(Name(name).Device(tf::DEVICE_CPU).TypeConstraint<float>("T"), Kernel<function<float>>); \
  REGISTER_KERNEL_BUILDER(Name(name).Device(tf::DEVICE_CPU).TypeConstraint<tf::bfloat16>("T"),                    \
                          Kernel<function<Bfloat16>>);                                                            \
  REGISTER_OP(name).Attr("T: {float, bfloat16}").SetShapeFn(tf::shape_inference::UnknownShape)
