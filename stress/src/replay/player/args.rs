//! From a scenario's arguments to the runtime's.

use std::ops::Range;

use doorbell::{Indices, Strided, Tensor, View};

use crate::replay::backend::AnyArgs;
use crate::replay::probe::Form;
use crate::scenario::{Access, Arg, Bounds, Kernel, Node};

pub fn view<'t>(tensor: &'t Tensor<u64>, bounds: Option<&Bounds>) -> View<'t, u64, Strided> {
    match bounds {
        Some(bounds) => {
            tensor.slice(bounds.iter().map(|&[from, to]| from..to).collect::<Vec<Range<_>>>())
        }
        None => tensor.columns(..),
    }
}

/// For each kernel of `node`, a handle under the right shape for each argument.
pub fn handles<'t>(
    node: Node<'_>,
    tensor: impl Fn(&str) -> &'t Tensor<u64>,
) -> doorbell::Result<Vec<Vec<Tensor<u64>>>> {
    let reshape = |arg: &Arg| {
        arg.shape
            .as_ref()
            .map_or_else(|| Ok(tensor(&arg.tensor).clone()), |it| tensor(&arg.tensor).reshape(it))
    };
    node.kernels.iter().map(|kernel| kernel.args.iter().map(reshape).collect()).collect()
}

pub fn form(arg: &Arg, takes_lists: bool) -> Form {
    match &arg.pages {
        None => Form::Boxes(1),
        Some(pages) if !takes_lists => Form::Boxes(pages.len()),
        Some(_) if arg.access.writes() => Form::WrittenList { reads: arg.access.reads() },
        Some(_) => Form::ReadList,
    }
}

/// The arguments of `kernel`, in the [forms](form) that its probe expects. `list` says what stands
/// for each list.
pub fn declare<'t>(
    kernel: &'t Kernel,
    handles: &'t [Tensor<u64>],
    takes_lists: bool,
    mut list: impl FnMut(&'t [u32]) -> Indices<'t>,
) -> AnyArgs<'t> {
    let (mut boxes, mut read_lists, mut written_lists) = AnyArgs::default();
    for (arg, tensor) in kernel.args.iter().zip(handles) {
        match (&arg.pages, arg.access) {
            (None, access) => boxes.push(erased(view(tensor, arg.bounds.as_ref()), access)),
            (Some(pages), access) if !takes_lists => {
                boxes.extend(pages.iter().map(|&it| erased(tensor.row(it as usize), access)))
            }
            (Some(pages), Access::Write) => written_lists.push(tensor.pages(list(pages)).write()),
            (Some(pages), Access::ReadWrite) => {
                written_lists.push(tensor.pages(list(pages)).read_write())
            }
            (Some(pages), _) => read_lists.push(tensor.pages(list(pages)).read()),
        }
    }
    (boxes, read_lists, written_lists)
}

fn erased<F>(
    view: View<'_, u64, F>,
    access: Access,
) -> doorbell::Arg<'_, u64, Strided, doorbell::lends::Operand> {
    match access {
        Access::Read => view.read().erase(),
        Access::Write => view.write().erase(),
        Access::ReadWrite => view.read_write().erase(),
        // SAFETY: ordering later writers is the scenario's promise, as the format says.
        Access::ReadUnguarded => unsafe { view.read_unguarded() }.erase(),
    }
}
