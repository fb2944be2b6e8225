fn main() -> std::process::ExitCode {
    localdb_node::commands::main()
}
