//! Writes the Rust side of the ABI. The compiler then checks each function of `src/calls` against its C parameters.

use crate::tables::{Constants, Function, HANDLES, Style};

fn rust_type(kind: &str) -> String {
    match kind.trim_start_matches("const ") {
        "int" => "i32".into(),
        "Aint" | "Count" | "Offset" => "i64".into(),
        "double" => "f64".into(),
        "Status" => "Status".into(),
        "char*" => "Text".into(),
        "int[][3]" => "Ptr<[i32; 3]>".into(),
        handle if HANDLES.contains(&handle) => "Handle".into(),
        opaque if opaque == "void*" || opaque.contains("_function") => "Address".into(),
        pointer => format!("Ptr<{}>", rust_type(pointer.strip_suffix('*').expect("any other type is a pointer"))),
    }
}

pub fn constants(all: &[Constants]) -> String {
    let mut text = String::new();
    for Constants { kind, values } in all {
        for (name, value) in values {
            let name = format!("{}{name}", if name.starts_with(char::is_numeric) { "_" } else { "" });
            text += &match *kind {
                "int" => format!("pub const {name}: i32 = {value};\n"),
                _ if HANDLES.contains(kind) => format!("pub const {name}: Handle = Handle({value});\n"),
                _ if *kind == "void*" || kind.starts_with("Comm_") => {
                    format!("pub const {name}: Address = Address({value});\n")
                }
                _ => continue,
            };
        }
    }
    text
}

/// The arguments for `parameters` from the `at`th on. A buffer goes as one, with its counts and its datatypes.
fn arguments(parameters: &[String], at: usize) -> String {
    let kinds: Vec<_> = parameters[at..].iter().map(|kind| kind.trim_start_matches("const ")).collect();
    let (wrapper, taken) = match kinds[..] {
        [] => return String::new(),
        ["void*", "int" | "Count", "Datatype", ..] => ("", 3),
        ["void*", "int*" | "Count*", "int*" | "Aint*", "Datatype", ..] => ("Spread::Varying", 4),
        ["void*", "int*" | "Count*", "int*" | "Aint*", "Datatype*", ..] => ("Spread::Mixed", 4),
        _ => return format!("p{at}.into(), {}", arguments(parameters, at + 1)),
    };
    let parts: String = (at..at + taken).map(|at| format!("p{at}.into(), ")).collect();
    format!("{wrapper}({parts}), {}", arguments(parameters, at + taken))
}

fn export(Function { name, module, family, parameters, returns, style }: &Function) -> String {
    // The first communicator is the one whose handler gets an error.
    let comm = parameters.iter().position(|kind| kind == "Comm");
    let supported = *module != "unsupported";
    // A function that only refuses takes just enough words to reach that; C's caller removes the rest.
    let used =
        if supported { parameters.iter().filter(|kind| *kind != "...").count() } else { comm.map_or(0, |at| at + 1) };
    let kind = |at: usize| if supported { rust_type(&parameters[at]) } else { "Handle".into() };
    let declared = (0..used).map(|at| format!("p{at}: {}, ", kind(at))).collect::<String>();
    let passed = (0..used).map(|at| format!("p{at}, ")).collect::<String>();

    let own = used - style.filter(|_| supported).map_or(0, |style| style.parameters().len());
    let arguments = arguments(&parameters[..own], 0);
    let style = match style {
        None => String::new(),
        Some(Style::Blocking) => "Style::Blocking".into(),
        Some(Style::Nonblocking) => format!("Style::Nonblocking(p{own})"),
        Some(Style::Persistent) => format!("Style::Persistent(p{own}, p{})", own + 1),
    };
    let call = format!("calls::{module}::{}({arguments}{style})", family.to_lowercase());
    let comm = comm.map_or("COMM_NULL".into(), |at| format!("p{at}"));
    let body = match returns {
        _ if !supported => format!("refuse(\"MPI_{name}\", {comm})"),
        Some(_) => call,
        None => format!("guard(\"MPI_{name}\", {comm}, || {call})"),
    };
    let signature = format!("({declared}) -> {}", rust_type(returns.unwrap_or("int")));
    let alias = |prefix| {
        format!(
            "#[unsafe(no_mangle)] unsafe extern \"C-unwind\" fn {prefix}_{name}{signature} {{ {name}({passed}) }}\n"
        )
    };
    format!("#[inline(never)] extern \"C-unwind\" fn {name}{signature} {{ {body} }}\n{}{}", alias("MPI"), alias("PMPI"))
}

pub fn functions(all: &[Function]) -> String {
    all.iter().map(export).collect()
}
