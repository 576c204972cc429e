//! Compiles rmsnorm.fuse into a static library. FUSEC, CUDA_HOME and CC override the defaults.
use std::{env, path::PathBuf, process::Command};

const GRAPH: &str = "rmsnorm.fuse";

fn setting(name: &str, default: &str) -> String {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).unwrap_or_else(|_| default.into())
}

fn run(command: &mut Command) {
    match command.status() {
        Ok(status) => assert!(status.success(), "{command:?} failed"),
        Err(error) => panic!("cannot run {command:?}: {error}"),
    }
}

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let cuda = setting("CUDA_HOME", "/usr/local/cuda");

    run(Command::new(setting("FUSEC", "fusec"))
        .args([GRAPH, "--arch", "sm_80,sm_90", "-o"])
        .arg(out.join("rmsnorm.c")));
    run(Command::new(setting("CC", "cc"))
        .args(["-O2", "-fPIC", "-c", "rmsnorm.c"])
        .arg(format!("-I{cuda}/include"))
        .current_dir(&out));
    run(Command::new("ar")
        .args(["crs", "librmsnorm.a", "rmsnorm.o"])
        .current_dir(&out));

    // A graph that reads tensor files needs such a line for each.
    println!("cargo::rerun-if-changed={GRAPH}");
    println!("cargo::rustc-link-search=native={}", out.display());
    println!("cargo::rustc-link-search=native={cuda}/lib64/stubs");
    println!("cargo::rustc-link-lib=static=rmsnorm");
    println!("cargo::rustc-link-lib=cuda");
}
