#include "backend.cu"
