# Builds main.c with the kernels of one model. `generate.py` puts that model's spec and sizes.h in $(BUILD), and runs this.
BUILD ?= build
KERNWRIGHT ?= kernwright
NVCC ?= nvcc

$(BUILD)/llm: $(BUILD)/main.o $(BUILD)/model.o
	$(NVCC) --no-device-link $(LDFLAGS) $^ -o $@

$(BUILD)/main.o: main.c $(BUILD)/model.h $(BUILD)/sizes.h
	$(NVCC) -I$(BUILD) -c $< -o $@

$(BUILD)/model.o: $(BUILD)/model.cu
	$(NVCC) --options-file $(BUILD)/model.flags -c $< -o $@

$(BUILD)/model.stamp: $(BUILD)/model.yaml
	$(KERNWRIGHT) generate $< -o $(BUILD) --flags $(BUILD)/model.flags --depfile $(BUILD)/model.d --stamp $@
$(BUILD)/model.cu $(BUILD)/model.h: $(BUILD)/model.stamp ; +

-include $(BUILD)/model.d
