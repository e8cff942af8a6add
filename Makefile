# `make`, `make run` and `make test` need only a C compiler, sh and awk.
CFLAGS ?= -O2
CXXFLAGS ?= -O2
BUILD ?= build
PREFIX ?= /usr/local
export DATA ?= ../shared/data
# gcc takes many seconds to judge the indentation of so long a file, so only `make lint` asks it to.
WARNINGS = -Wall -Wextra -Wno-misleading-indentation $(STRICT)
SHAREABLE = -fPIC -fno-semantic-interposition
LIBS = -lm -pthread
PEERS = build/peers
LINTERS = build/linters

# `make MPI=1` builds all programs for mpirun.
MPICC ?= mpicc
ifeq ($(MPI),1)
override CC = $(MPICC)
SWITCHES = -DTRAINKIT_MPI
COMPILE_CXX = $(MPICC) -xc++
CXX_LIBS = -lstdc++
else
COMPILE_CXX = $(CXX) -xc++
endif

PARTS = $(wildcard src/*.h src/*/*.h src/*/*/*.h)
EXAMPLES = $(patsubst examples/%.c,$(BUILD)/%,$(wildcard examples/*.c))
EXAMPLES += $(patsubst examples/minimal/%.c,$(BUILD)/%,$(wildcard examples/minimal/*.c))
ifneq ($(shell command -v $(CXX)),)
EXAMPLES += $(patsubst examples/%.cpp,$(BUILD)/%,$(wildcard examples/*.cpp))
endif
TASKS = $(patsubst examples/tasks/%.c,$(BUILD)/%,$(wildcard examples/tasks/*.c))
EXAMPLES += $(TASKS)
DATA_BENCHES = $(patsubst tests/bench/data/%.c,$(BUILD)/bench_%,$(wildcard tests/bench/data/*.c))
JOB_PROGRAMS = $(patsubst tests/bench/jobs/%.c,$(BUILD)/job_%,$(wildcard tests/bench/jobs/*.c))
TEST_OBJECTS = $(patsubst tests/unit/%.c,$(BUILD)/unit/%.o,$(wildcard tests/unit/*.c))
ARGUMENT_OBJECTS = $(addprefix $(BUILD)/unit/,arguments.o test_arguments.o calls.o)
VERSION = $(shell sed -n 's/^.define TRAINKIT_VERSION "\(.*\)"/\1/p' src/api/common.h)
RELEASES = $(patsubst tests/releases/%/program.c,%,$(wildcard tests/releases/*/program.c))
API_OBJECTS = $(addprefix $(BUILD)/unit/release_,api.o internals.o declarations.o)
RELEASE_OBJECTS = $(API_OBJECTS) $(BUILD)/unit/test_releases.o
RELEASE_OBJECTS += $(RELEASES:%=$(BUILD)/unit/program_%.o) $(RELEASES:%=$(BUILD)/unit/files_%.o)

.PHONY: all run test test-sanitize test-interop test-models test-portable bench lint format clean
.PHONY: coverage fuzz test-fuzz with-openmpi with-mpich always docs
.PHONY: install uninstall dist test-package freeze
.DELETE_ON_ERROR:

all: trainkit.h $(EXAMPLES)

trainkit.h: $(PARTS) $(wildcard src/*.txt) tools/join.sh
	sh tools/join.sh > $@.tmp
	mv $@.tmp $@

docs:
	sh tools/make_reference.sh > docs/api.md.tmp || { rm -f docs/api.md.tmp; exit 1; }
	mv docs/api.md.tmp docs/api.md

install uninstall: export PREFIX := $(PREFIX)
install uninstall: trainkit.h
	@sh packaging/install.sh $@

dist: trainkit.h
	@sh packaging/dist.sh $(BUILD)

# This changes only with its text, and then all that the compiler made is stale.
$(BUILD)/compiler: always
	@mkdir -p $(@D)
	@echo '$(CC) $(SWITCHES)' | cmp -s - $@ || echo '$(CC) $(SWITCHES)' > $@

# Each example builds alone, as its first lines say. Here they and the unit tests share one copy of
# the implementation, and TK__IMPLEMENTED tells the header that it has been compiled already.
# It has the code for several ranks, which the unit tests run as threads.
$(BUILD)/trainkit.o: trainkit.h $(BUILD)/compiler
	$(CC) -std=c11 $(WARNINGS) $(CFLAGS) $(SHAREABLE) $(SWITCHES) -DTRAINKIT_DISTRIBUTED -pthread \
		-DTRAINKIT_IMPLEMENTATION -xc -c $< -o $@

$(BUILD)/%: examples/%.c $(BUILD)/trainkit.o
	$(CC) -std=c11 $(WARNINGS) $(CFLAGS) $(SWITCHES) -DTK__IMPLEMENTED -I. $^ -o $@ $(LIBS)

$(BUILD)/%: examples/minimal/%.c $(BUILD)/trainkit.o
	$(CC) -std=c11 $(WARNINGS) $(CFLAGS) $(SWITCHES) -DTK__IMPLEMENTED -I. $^ -o $@ $(LIBS)

$(TASKS): $(BUILD)/%: examples/tasks/%.c $(wildcard examples/tasks/*.h) $(BUILD)/trainkit.o
	$(CC) -std=c11 $(WARNINGS) $(CFLAGS) $(SWITCHES) -DTK__IMPLEMENTED -I. $(filter-out %.h,$^) -o $@ $(LIBS)

$(BUILD)/%: examples/%.cpp $(BUILD)/trainkit.o
	$(COMPILE_CXX) -std=c++17 $(WARNINGS) $(CXXFLAGS) $(SWITCHES) -DTK__IMPLEMENTED -I. $< \
		-xnone $(BUILD)/trainkit.o -o $@ $(LIBS) $(CXX_LIBS)

# These two have their own copy. TRAINKIT_STATIC lets the compiler skip what quickstart does not
# call, which halves its time; and train's must see stb_image.h, for the datasets of its configs.
# Like a user's program, they are built in the compiler's own dialect.
ALONE = quickstart train
$(ALONE:%=$(BUILD)/%): $(BUILD)/%: examples/%.c trainkit.h $(BUILD)/compiler
	$(CC) $(WARNINGS) $(CFLAGS) $(SWITCHES) -DTRAINKIT_STATIC -I. $< -o $@ $(LIBS)

run: $(BUILD)/quickstart
	$(BUILD)/quickstart --output_dir $(BUILD)/runs/quickstart --overwrite_output_dir

$(BUILD)/unit/%.o: tests/unit/%.c trainkit.h $(wildcard tests/unit/*.h)
	@mkdir -p $(@D)
	$(CC) -std=c11 $(WARNINGS) $(CFLAGS) $(QUICKLY) -DTRAINKIT_DISTRIBUTED -pthread -I. -c $< -o $@

# These have their own copy of the private parts that they name. None of the second's ever runs.
$(BUILD)/unit/internals.o: QUICKLY = -Og
$(BUILD)/unit/architectures.o: QUICKLY = -Og -g0 -fno-sanitize=all
# Their time goes to the library and the references, which are optimised.
$(BUILD)/unit/test_%.o: QUICKLY = -O0
$(BUILD)/unit/test_row_labels.o: examples/tasks/columns.h

# A call to each public function, written from its declaration.
$(BUILD)/calls.c: tests/faults/make_calls.sh tests/faults/arguments.h $(wildcard src/api/*.h)
	@mkdir -p $(@D)
	sh $< > $@

$(BUILD)/unit/calls.o: $(BUILD)/calls.c
$(BUILD)/unit/arguments.o: tests/faults/arguments.c
$(BUILD)/unit/test_arguments.o: tests/faults/test_arguments.c
$(ARGUMENT_OBJECTS): trainkit.h tests/faults/arguments.h $(wildcard tests/unit/*.h)
	@mkdir -p $(@D)
	$(CC) -std=c11 $(WARNINGS) $(CFLAGS) -O0 -DTRAINKIT_DISTRIBUTED -I. -c $(filter %.c,$^) -o $@

$(BUILD)/declarations.c: tests/releases/declarations.sh $(PARTS)
	@mkdir -p $(@D)
	sh $< > $@

$(BUILD)/unit/release_api.o: tests/releases/api.c
$(BUILD)/unit/release_declarations.o: $(BUILD)/declarations.c
$(BUILD)/unit/release_internals.o: tests/releases/internals.c
$(BUILD)/unit/release_internals.o: QUICKLY = -Og -g0 -fno-sanitize=all
$(BUILD)/unit/test_releases.o: tests/releases/test_releases.c tests/unit/check.h
$(API_OBJECTS) $(BUILD)/unit/test_releases.o: trainkit.h tests/releases/api.h
	@mkdir -p $(@D)
	$(CC) -std=c11 $(WARNINGS) $(CFLAGS) $(QUICKLY) -I. -c $(filter %.c,$^) -o $@

# Each release's two programs become functions of the unit tests, such as program_1_0_0.
AS_FUNCTION = -std=c11 $(WARNINGS) $(CFLAGS) -O0 -DTK__IMPLEMENTED -Dmain=$(subst .,_,$(basename $(@F)))
$(BUILD)/unit/program_%.o: tests/releases/%/program.c trainkit.h
	@mkdir -p $(@D)
	$(CC) $(AS_FUNCTION) -I. -c $< -o $@

$(BUILD)/unit/files_%.o: tests/releases/%/files.c trainkit.h
	@mkdir -p $(@D)
	$(CC) $(AS_FUNCTION) -I. -c $< -o $@

$(BUILD)/print_api: tests/releases/print_api.c $(API_OBJECTS) $(BUILD)/trainkit.o
	$(CC) -std=c11 $(WARNINGS) $(CFLAGS) -I. $^ -o $@ $(LIBS)

$(BUILD)/release_files: tests/releases/$(VERSION)/files.c $(BUILD)/trainkit.o
	$(CC) -std=c11 $(WARNINGS) $(CFLAGS) -DTK__IMPLEMENTED -I. $^ -o $@ $(LIBS)

freeze: $(BUILD)/print_api $(BUILD)/release_files
	sh tests/releases/freeze.sh $(BUILD) $(VERSION)

$(BUILD)/unit_tests: $(BUILD)/trainkit.o $(TEST_OBJECTS) $(ARGUMENT_OBJECTS) $(RELEASE_OBJECTS)
	$(CC) $(CFLAGS) $^ -o $@ $(LIBS)

# ONLY=word runs the tests whose names hold that word, and ONLY=-word the others. RUN is an emulator,
# under which the tests cannot start the task programs.
test: $(BUILD)/unit_tests $(if $(RUN),,$(TASKS))
	$(or $(RUN),TASK_PROGRAMS=$(BUILD)) $(BUILD)/unit_tests $(ONLY)

# At -O1 the instrumented header takes three minutes to compile, and at -Og half of one.
test-sanitize:
	$(MAKE) test BUILD=build/asan CFLAGS='-Og -g1 -fsanitize=address,undefined -fno-sanitize-recover=all'

# Functions that nothing calls are kept, so that they count as missed.
coverage:
	rm -f build/coverage/*.gcda build/coverage/unit/*.gcda
	$(MAKE) test CC=gcc BUILD=build/coverage CFLAGS='-Og --coverage -fkeep-static-functions'
	sh tools/coverage.sh build/coverage

$(PEERS)/installed: tools/install_peers.sh
	sh tools/install_peers.sh $(CURDIR)/$(PEERS)

$(PEERS)/services-installed: tools/install_services.sh $(PEERS)/installed
	sh tools/install_services.sh $(CURDIR)/$(PEERS)

$(BUILD)/libtrainkit.so: $(BUILD)/trainkit.o
	$(CC) $(CFLAGS) -shared $< -o $@ $(LIBS)

$(BUILD)/%: tests/interop/mpi/%.c $(wildcard tests/interop/mpi/*.h) $(BUILD)/trainkit.o
	$(CC) -std=c11 $(WARNINGS) $(CFLAGS) $(SWITCHES) -DTK__IMPLEMENTED -I. $(filter-out %.h,$^) -o $@ $(LIBS)

# The PROGRAMS that the interop tests ask for, with each of Debian's MPIs in a folder of its own.
with-openmpi: MPI_CFLAGS ?= -Og
with-mpich: MPI_CFLAGS ?= -O0 -DTRAINKIT_NO_SPEED_WARNING
with-openmpi with-mpich: with-%: trainkit.h
	$(MAKE) MPI=1 MPICC=mpicc.$* BUILD=build/$* CXXFLAGS=-O0 ALONE= \
		CFLAGS='$(MPI_CFLAGS) -DTK__MPI_PATIENCE=2' $(addprefix build/$*/,trainkit.o $(PROGRAMS))

# Several processes import each large package, and only the first need compile it.
test-interop test-models bench: export PYTHONDONTWRITEBYTECODE =

test-interop: $(PEERS)/services-installed $(BUILD)/libtrainkit.so $(EXAMPLES)
	$(PEERS)/bin/python -m pytest -q -rs -p no:cacheprovider tests/interop -k '$(ONLY)'

# The same for real checkpoints, which it downloads: 6 GB. It is too long for CI.
test-models: $(PEERS)/services-installed $(BUILD)/libtrainkit.so $(EXAMPLES)
	$(PEERS)/bin/python -m pytest -q -rs -p no:cacheprovider tests/models -k '$(ONLY)'

test-portable: trainkit.h
	sh tests/portable/run.sh

test-package: trainkit.h
	sh tests/package/run.sh

# `make fuzz` gives each parser FUZZ_SECONDS with libFuzzer, under ASan and UBSan. ONLY=name picks.
FUZZ_SECONDS ?= 300
FUZZ = build/fuzz
FUZZ_CC = clang -std=c11 -O1 -g1 -pthread -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZ_WARNINGS = $(WARNINGS) -Wno-missing-field-initializers
FUZZ_SOURCES = $(filter-out %/fuzzer.c %/seeds.c,$(wildcard tests/fuzz/*.c))
FUZZ_OBJECTS = $(patsubst tests/fuzz/%.c,$(FUZZ)/%.o,$(FUZZ_SOURCES))

# This takes minutes even without the vector kernels.
$(FUZZ)/trainkit.o: trainkit.h
	@mkdir -p $(@D)
	$(FUZZ_CC) -fsanitize=fuzzer-no-link -DTRAINKIT_NO_SIMD -DTRAINKIT_IMPLEMENTATION -xc -c $< -o $@

$(FUZZ)/%.o: tests/fuzz/%.c tests/fuzz/fuzz.h trainkit.h
	@mkdir -p $(@D)
	$(FUZZ_CC) $(FUZZ_WARNINGS) -I. -c $< -o $@

$(FUZZ)/confined.o: $(FUZZ)/trainkit.o tests/fuzz/confine.sh
	sh tests/fuzz/confine.sh $< $@

$(FUZZ)/fuzzer: $(FUZZ)/fuzzer.o $(FUZZ_OBJECTS) $(FUZZ)/confined.o
	$(FUZZ_CC) -fsanitize=fuzzer $^ -o $@ -lm

$(FUZZ)/seeds: $(FUZZ)/seeds.o $(FUZZ_OBJECTS) $(FUZZ)/trainkit.o
	$(FUZZ_CC) -fsanitize=fuzzer-no-link $^ -o $@ -lm

fuzz: $(FUZZ)/fuzzer $(FUZZ)/seeds
	mkdir -p $(FUZZ)/corpus
	$(FUZZ)/seeds $(CURDIR)/$(FUZZ)/corpus
	sh tests/fuzz/run.sh $(FUZZ) $(FUZZ_SECONDS) $(ONLY)

# The same targets without libFuzzer, on their seeds alone, so that they stay in working order.
$(BUILD)/fuzz_seeds: tests/fuzz/seeds.c $(FUZZ_SOURCES) tests/fuzz/fuzz.h $(BUILD)/trainkit.o
	$(CC) -std=c11 $(FUZZ_WARNINGS) $(CFLAGS) -O0 -I. $(filter-out %.h,$^) -o $@ $(LIBS)

test-fuzz: $(BUILD)/fuzz_seeds
	$<

$(BUILD)/bench: $(wildcard tests/bench/*.c tests/bench/*.h) trainkit.h
	@mkdir -p $(@D)
	$(CC) -std=c11 $(WARNINGS) $(CFLAGS) -I. $(filter %.c,$^) -o $@ $(LIBS)

$(BUILD)/bench_%: tests/bench/data/%.c $(BUILD)/trainkit.o
	$(CC) -std=c11 $(WARNINGS) $(CFLAGS) -I. $^ -o $@ $(LIBS)

$(BUILD)/bench_ranks: tests/bench/ranks/trainer.c $(wildcard tests/bench/workloads.*) trainkit.h
	@mkdir -p $(@D)
	mpicc.openmpi -std=c11 $(WARNINGS) $(CFLAGS) -DTRAINKIT_MPI -I. $(filter %.c,$^) -o $@ $(LIBS)

$(BUILD)/job_%: tests/bench/jobs/%.c $(wildcard tests/bench/jobs/*.h) $(BUILD)/trainkit.o
	$(CC) -std=c11 $(WARNINGS) $(CFLAGS) -DTK__IMPLEMENTED -I. $< $(BUILD)/trainkit.o -o $@ $(LIBS)

$(BUILD)/job_measure: tests/bench/jobs/measure.c
	@mkdir -p $(@D)
	$(CC) -std=c11 $(WARNINGS) $(CFLAGS) $< -o $@

$(BUILD)/peer_fann: tests/bench/fann/peer.c $(BUILD)/trainkit.o
	$(CC) -std=c11 $(WARNINGS) $(CFLAGS) -I. $^ -o $@ -lfloatfann $(LIBS)

build/openblas/installed:
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet numpy
	touch $@

# Without FANN or Open MPI the tables that need them say so, and are left out.
bench: $(if $(wildcard /usr/include/floatfann.h /usr/local/include/floatfann.h),$(BUILD)/peer_fann)
bench: $(if $(shell command -v mpicc.openmpi),$(BUILD)/bench_ranks)
bench: $(EXAMPLES) $(JOB_PROGRAMS)
bench: $(BUILD)/bench $(DATA_BENCHES) $(PEERS)/services-installed build/openblas/installed
	$(PEERS)/bin/python tests/bench/compare.py $(ARGS)

$(LINTERS)/installed:
	python3 -m venv $(LINTERS)
	$(LINTERS)/bin/pip install --quiet ruff mypy numpy
	touch $@

lint: $(LINTERS)/installed
	sh tools/lint.sh $(LINTERS)/bin

format: $(LINTERS)/installed
	clang-format -i $$(find src examples tests -name '*.[ch]' -o -name '*.cpp')
	$(LINTERS)/bin/ruff format --quiet .

clean:
	rm -rf build
