#!/usr/bin/env bash
# Lets compilers and CMake find cuDNN. PyTorch's images have it only inside a wheel, with no libcudnn.so, and a source
# build of PyTorch that does not find it warns and goes on without it.
set -euo pipefail
cuda=${CUDA_HOME:-/usr/local/cuda}

if [[ ! -d $cuda/include ]]; then
  echo "The base has no CUDA toolkit, so cuDNN is not linked."
  exit 0
fi
if compgen -G "$cuda/include/cudnn.h" || compgen -G "${DESTDIR:-}/usr/include/cudnn.h" ||
  compgen -G "${DESTDIR:-}/usr/include/*-linux-gnu/cudnn.h"; then
  echo "The base has cuDNN's headers already."
  exit 0
fi
if ! wheel=$(python3 -c 'import nvidia.cudnn as wheel; print(next(iter(wheel.__path__)))' 2>/dev/null); then
  echo "The base has CUDA but no cuDNN. The build cache's PyTorch preset needs it, or USE_CUDNN=0."
  exit 0
fi

libraries=("$wheel"/lib/libcudnn.so.*)
if [[ ! -f $wheel/include/cudnn.h || ! -f ${libraries[0]} ]]; then
  echo "The cuDNN wheel in $wheel lacks include/cudnn.h or lib/libcudnn.so.*." >&2
  exit 1
fi
ln -s "$wheel"/include/cudnn*.h "$cuda/include/"
ln -s "${libraries[0]}" "$cuda/lib64/libcudnn.so"
echo "$wheel/lib" >"${DESTDIR:-}/etc/ld.so.conf.d/gpufleet-cudnn.conf"
ldconfig
