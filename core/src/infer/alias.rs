use crate::tensor::{Access, RawArg};
use crate::{Error, Result};

/// Up to here, comparing every pair is quicker than sorting.
const FEW: usize = 16;

/// Refuses a task or group in which one argument overlaps another that is written.
#[inline]
pub fn check_aliases(args: &[RawArg]) -> Result<()> {
    if args.len() > FEW {
        return check_many(args);
    }
    for later in 1..args.len() {
        for earlier in 0..later {
            check_pair(args, earlier, later)?;
        }
    }
    Ok(())
}

/// Compares only arguments of one tensor whose spans overlap.
fn check_many(args: &[RawArg]) -> Result<()> {
    if !args.iter().any(|arg| arg.access.writes()) {
        return Ok(());
    }
    let place = |index: usize| {
        let region = &args[index].region;
        (std::ptr::from_ref(region.storage()), region.span().start)
    };
    // On the stack for anything that a single kernel can take.
    let (mut few, mut many) = ([0; 4 * FEW], Vec::new());
    let order = few.get_mut(..args.len()).unwrap_or_else(|| {
        many.resize(args.len(), 0);
        &mut many
    });
    order.iter_mut().enumerate().for_each(|(index, slot)| *slot = index);
    order.sort_unstable_by_key(|&index| place(index));
    for (position, &index) in order.iter().enumerate() {
        let end = (place(index).0, args[index].region.span().end);
        for &other in order[position + 1..].iter().take_while(|&&other| place(other) < end) {
            check_pair(args, index.min(other), index.max(other))?;
        }
    }
    Ok(())
}

#[inline]
fn check_pair(args: &[RawArg], earlier: usize, later: usize) -> Result<()> {
    let (a, b) = (&args[earlier], &args[later]);
    if !(a.access.writes() || b.access.writes())
        || !std::ptr::eq(a.region.storage(), b.region.storage())
        || !a.region.overlaps(b.region)
        || (a.access == Access::Shared && b.access == Access::Shared)
    {
        return Ok(());
    }
    let (written, other) = if a.access.writes() { (earlier, later) } else { (later, earlier) };
    Err(Error::Aliased { written, other })
}
