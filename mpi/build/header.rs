//! Writes `mpi.h`.

use crate::tables::{Constants, Function, HANDLES};

/// A type of the tables as C spells it.
fn c_type(kind: &str) -> String {
    match kind.strip_prefix("const ") {
        Some(rest) => format!("const {}", c_type(rest)),
        None if kind.starts_with(char::is_uppercase) => format!("MPI_{kind}"),
        None => kind.into(),
    }
}

fn define(Constants { kind, values }: &Constants) -> String {
    let each = |write: &dyn Fn(&str, &str) -> String| values.iter().map(|(n, v)| write(n, v)).collect::<String>();
    match *kind {
        "int" => each(&|name, value| match value.starts_with('-') {
            true => format!("#define MPI_{name} ({value})\n"),
            false => format!("#define MPI_{name} {value}\n"),
        }),
        "T_cb_safety" | "T_source_order" => {
            let members = each(&|name, value| format!("    MPI_{name} = {value},\n"));
            format!("typedef enum MPI_{kind} {{\n{}\n}} MPI_{kind};\n", members.trim_end_matches([',', '\n']))
        }
        _ => each(&|name, value| format!("#define MPI_{name} (({}){value})\n", c_type(kind))),
    }
}

fn declare(Function { name, parameters, returns, .. }: &Function) -> String {
    let parameters: Vec<_> = parameters.iter().map(|parameter| c_type(parameter)).collect();
    let parameters = if parameters.is_empty() { "void".into() } else { parameters.join(", ") };
    let returns = c_type(returns.unwrap_or("int"));
    format!("{returns} MPI_{name}({parameters});\n{returns} PMPI_{name}({parameters});\n")
}

pub fn write(constants: &[Constants], functions: &[Function]) -> String {
    let handles = HANDLES.map(|kind| format!("typedef struct MPI_ABI_{kind} *MPI_{kind};\n"));
    let fortran = HANDLES
        .map(|kind| if kind == "Datatype" { "Type" } else { kind })
        .map(|kind| format!("#define MPI_{kind}_f2c MPI_{kind}_fromint\n#define MPI_{kind}_c2f MPI_{kind}_toint\n"));
    let sections = functions
        .chunk_by(|a, b| a.module == b.module)
        .map(|section| format!("\n/* {} */\n{}", section[0].module, section.iter().map(declare).collect::<String>()));
    include_str!("../abi/mpi.h.in")
        .replace("@HANDLES@", &handles.concat())
        .replace("@CONSTANTS@", &constants.iter().map(define).collect::<Vec<_>>().join("\n"))
        .replace("@FUNCTIONS@", &sections.collect::<String>())
        .replace("@FORTRAN@", &fortran.concat())
}
