#include "backend.cpp"
