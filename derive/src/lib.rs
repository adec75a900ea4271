//! Derives bytemuck's traits in a crate that depends on selvedge alone.
//!
//! bytemuck's own derives name the crate `bytemuck`, unless an attribute says otherwise, and a derive cannot add one. So
//! these copy the type with that attribute, let bytemuck check the copy, and implement the trait if it passed.

use proc_macro::TokenStream;
use quote::{format_ident, quote};
use syn::{Attribute, Data, DeriveInput, parse_macro_input, parse_quote};

/// Derives `Pod` for a `#[repr(C)]` struct of `Pod` fields with no padding. It needs `Zeroable` too.
#[proc_macro_derive(Pod, attributes(bytemuck))]
pub fn pod(input: TokenStream) -> TokenStream {
    derive(parse_macro_input!(input), true)
}

/// Derives `Zeroable` for a type whose fields all are.
#[proc_macro_derive(Zeroable, attributes(bytemuck))]
pub fn zeroable(input: TokenStream) -> TokenStream {
    derive(parse_macro_input!(input), false)
}

fn derive(original: DeriveInput, is_pod: bool) -> TokenStream {
    let mut copy = DeriveInput { ident: format_ident!("__{}Layout", original.ident), ..original.clone() };
    // The others may belong to derives that the copy lacks.
    let strip = |attributes: &mut Vec<Attribute>| attributes.retain(|attribute| attribute.path().is_ident("repr"));
    strip(&mut copy.attrs);
    match &mut copy.data {
        Data::Struct(data) => data.fields.iter_mut().for_each(|field| strip(&mut field.attrs)),
        Data::Union(data) => data.fields.named.iter_mut().for_each(|field| strip(&mut field.attrs)),
        Data::Enum(data) => data.variants.iter_mut().for_each(|variant| {
            strip(&mut variant.attrs);
            variant.fields.iter_mut().for_each(|field| strip(&mut field.attrs));
        }),
    }
    let name = if is_pod { quote!(Pod) } else { quote!(Zeroable) };
    let supertraits = is_pod.then(|| quote!(Clone, Copy, ::selvedge::bytemuck::Zeroable,));
    let (ident, copied, mut generics) = (&original.ident, &copy.ident, original.generics.clone());
    let (_, arguments, _) = original.generics.split_for_impl();
    let bounds = &mut generics.make_where_clause().predicates;
    bounds.push(parse_quote!(#copied #arguments: ::selvedge::bytemuck::#name));
    if is_pod {
        bounds.push(parse_quote!(Self: Copy + ::selvedge::bytemuck::Zeroable + 'static));
    }
    let (parameters, _, bounds) = generics.split_for_impl();
    quote! {
        const _: () = {
            #[derive(#supertraits ::selvedge::bytemuck::#name)]
            #[bytemuck(crate = "::selvedge::bytemuck")]
            #[allow(dead_code, missing_docs)]
            #copy

            // The copy has the same fields and the same `repr`.
            unsafe impl #parameters ::selvedge::bytemuck::#name for #ident #arguments #bounds {}
        };
    }
    .into()
}
