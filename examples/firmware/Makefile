# Trains a model on simulated logs, exports it, and replays another log on QEMU's Cortex-M4:
#     make
# With a model and a log of your own:
#     make BUNDLE=path/to/mower LOG=path/to/drive.csv LABEL=ground
# It needs Debian's gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm.
PYTHON ?= python3
BUILD ?= build
BUNDLE ?= $(BUILD)/mower
LOG ?= $(BUILD)/garden.csv
LABEL ?= label

CHIP := -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16
CFLAGS := -std=c99 -O2 -Wall -Wextra -Werror -pedantic -ffunction-sections -fdata-sections
LDFLAGS := -T board.ld --specs=nano.specs --specs=rdimon.specs -Wl,--gc-sections
QEMU := qemu-system-arm -M mps2-an386 -display none -serial none -monitor none -icount shift=0

.PHONY: run clean FORCE

# A second run goes on from what the first one saved in flash.bin.
run: $(BUILD)/firmware.elf $(LOG)
	$(QEMU) -kernel $< -semihosting-config enable=on,arg=firmware,arg=$(LOG),arg=$(LABEL),arg=$(BUILD)/flash.bin

$(BUILD)/firmware.elf: $(BUILD)/model/edgepc_data.c $(wildcard *.c *.h) board.ld
	arm-none-eabi-gcc $(CHIP) $(CFLAGS) -I $(BUILD)/model *.c $(BUILD)/model/*.c $(LDFLAGS) -lm -o $@

$(BUILD)/model/edgepc_data.c: $(BUNDLE)/table.safetensors $(BUILD)/bundle-name
	$(PYTHON) -m edgepc export $(BUNDLE) --format c -o $(BUILD)/model
	rm -f $(BUILD)/flash.bin

# This file changes only when BUNDLE does, so that another bundle is exported even if it is older.
$(BUILD)/bundle-name: FORCE
	@mkdir -p $(BUILD)
	@echo '$(BUNDLE)' | cmp -s - $@ || echo '$(BUNDLE)' > $@

$(BUILD)/mower/table.safetensors: $(BUILD)/garden.csv
	$(PYTHON) -m edgepc train --logs $(BUILD)/runs --label-from folder --window 1 --ram 32k -o $(BUILD)/mower

$(BUILD)/garden.csv: simulate.py
	$(PYTHON) simulate.py $(BUILD)

clean:
	rm -rf $(BUILD)
