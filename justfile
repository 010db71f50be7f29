# List the recipes
default:
    @just --list --unsorted

# Run the tensor-parallel example
example:
    cargo run --release --example tensor_parallel

# Run the tests, or those whose names contain FILTER
test *FILTER:
    cargo test --workspace {{ FILTER }}

# Format the code
fmt:
    cargo fmt --all

# Check formatting, clippy and rustdoc
lint:
    bash .ci/lint

# Open the API reference
doc:
    cargo doc --workspace --no-deps --open

# Time Doorbell alone
bench *ARGS:
    cargo run --release --package doorbell-bench -- run {{ ARGS }}

# Time Doorbell beside its peers
compare *ARGS:
    cargo run --release --package doorbell-bench -- compare {{ ARGS }}

# Run the criterion microbenchmarks
micro *ARGS:
    cargo bench --package doorbell-bench --bench micro -- {{ ARGS }}

# Do all that CI does
ci:
    bash .ci/run
