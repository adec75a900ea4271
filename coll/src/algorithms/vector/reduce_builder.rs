//! Lists the steps that move and reduce values, and sees to tags, forms and averages.

use super::{BYTES, Interval, Values};
use crate::algorithm::{Built, Context};
use crate::call::{PlanError, ReductionTraits, product};
use crate::schedule::{Builder, Form, Forms, Range};

/// An input of a reduction.
#[derive(Clone, Copy)]
pub(crate) enum Operand {
    Here(Values),
    /// The next message from this rank, which holds values in this form.
    From(usize, Form),
}

/// Which operand of a reduction something is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Left,
    Right,
}

impl Side {
    /// The side of what comes from position `other`, when it meets what is at `own`.
    pub fn of(other: usize, own: usize) -> Self {
        if other < own { Self::Left } else { Self::Right }
    }
}

/// A builder for one rank.
///
/// A pair's messages match in the order listed, and empty ones are left out at both ends.
/// Writing a reduction in [`Form::Element`] ends it: that is where an average is divided.
pub(crate) struct ReduceBuilder<'a> {
    pub cx: &'a Context<'a>,
    pub builder: &'a mut Builder,
    pub traits: ReductionTraits,
    /// Where an operand waits that cannot be received where its result goes.
    landing: Range,
}

impl<'a> ReduceBuilder<'a> {
    pub fn new(cx: &'a Context<'a>, builder: &'a mut Builder) -> Self {
        Self { cx, traits: builder.reduction().unwrap_or(BYTES), builder, landing: Range::EMPTY }
    }

    pub fn send(&mut self, peer: usize, from: Range) {
        if from.len > 0 {
            let tag = self.builder.next_tag(peer, false);
            self.builder.send(peer, tag, from);
        }
    }

    pub fn recv(&mut self, peer: usize, into: Range) {
        if into.len > 0 {
            let tag = self.builder.next_tag(peer, true);
            self.builder.recv(peer, tag, into);
        }
    }

    /// Whether partial results are wider than elements.
    pub fn is_wide(&self) -> bool {
        self.traits.partial_bytes != self.traits.element_bytes
    }

    /// The form that steps name. Where both have one width, they are the same thing.
    fn named(&self, form: Form) -> Form {
        if self.is_wide() { form } else { Form::Element }
    }

    /// Fresh scratch for `count` values.
    fn room(&mut self, count: usize, form: Form) -> Result<Range, PlanError> {
        self.builder.scratch(product(count, self.traits.width(form))?)
    }

    /// A place for the values at `positions`: in `spare` if its width suits, and otherwise in fresh scratch.
    pub fn place(&mut self, positions: Interval, form: Form, spare: Option<Values>) -> Result<Values, PlanError> {
        Ok(match spare.and_then(|spare| spare.recast(form, self.traits)) {
            Some(spare) => spare.at(positions),
            None => Values::within(self.room(positions.len(), form)?, positions, form, self.traits),
        })
    }

    /// A place for the values at `positions` in `room`, which on first use becomes scratch for `most` partial results.
    pub fn reuse(
        &mut self,
        room: &mut Option<Range>,
        most: usize,
        positions: Interval,
        form: Form,
    ) -> Result<Values, PlanError> {
        let range = room.map_or_else(|| self.room(most, Form::Partial), Ok)?;
        Ok(Values::within(*room.insert(range), positions, form, self.traits))
    }

    /// Makes `operand` local, by receiving it in the bytes of `into` if it can.
    fn land(&mut self, operand: Operand, into: Values) -> Result<Values, PlanError> {
        let (peer, form) = match operand {
            Operand::Here(values) => return Ok(values),
            Operand::From(peer, form) => (peer, form),
        };
        let landed = match into.recast(form, self.traits) {
            Some(landed) => landed,
            None => {
                let positions = into.positions();
                if self.landing.len < product(positions.len(), self.traits.width(form))? {
                    self.landing = self.room(positions.len(), form)?;
                }
                Values::within(self.landing, positions, form, self.traits)
            }
        };
        self.recv(peer, landed.range);
        Ok(landed)
    }

    fn divides(&self, into: Values) -> bool {
        self.traits.average && into.form == Form::Element && self.cx.ranks > 1
    }

    /// Puts an input or a partial result in `into`.
    pub fn deliver(&mut self, operand: Operand, into: Values) -> Built {
        let from = self.land(operand, into)?;
        let (from_form, into_form) = (self.named(from.form), self.named(into.form));
        let divisor = if self.divides(into) { self.cx.ranks } else { 1 };
        if from_form == into_form && divisor == 1 {
            self.builder.copy(from.range, into.range);
        } else {
            let divisor = u32::try_from(divisor).map_err(|_| PlanError::Overflow)?;
            self.builder.convert(from.range, from_form, into.range, into_form, divisor);
        }
        Ok(())
    }

    /// Reduces `first` with `second`, which goes on `side`. A wide average may overwrite a local partial result.
    pub fn combine(&mut self, first: Operand, second: Operand, side: Side, into: Values) -> Built {
        if into.range.len == 0 {
            return Ok(());
        }
        if self.divides(into) {
            let partial = [first, second].into_iter().find_map(|operand| match operand {
                Operand::Here(values) if values.form == Form::Partial => Some(values),
                _ => None,
            });
            let sum = self.place(into.positions(), Form::Partial, if self.is_wide() { partial } else { Some(into) })?;
            self.combine(first, second, side, sum)?;
            return self.deliver(Operand::Here(sum), into);
        }
        let (with, other, other_left) = match (first, second) {
            (Operand::From(..), Operand::Here(with)) => (with, first, side == Side::Right),
            _ => (self.land(first, into)?, second, side == Side::Left),
        };
        let (Operand::Here(Values { form, .. }) | Operand::From(_, form)) = other;
        let [left, right] = if other_left { [form, with.form] } else { [with.form, form] }.map(|form| self.named(form));
        let forms = Forms { left, right, into: self.named(into.form) };
        match other {
            Operand::From(peer, _) => {
                let tag = self.builder.next_tag(peer, true);
                self.builder.recv_reduce(peer, tag, with.range, into.range, forms, other_left)?;
            }
            Operand::Here(other) => {
                let [left, right] = if other_left { [other, with] } else { [with, other] };
                self.builder.reduce(left.range, right.range, into.range, forms);
            }
        }
        Ok(())
    }

    /// Reduces `first` with each of `rest` in turn. Only `first` may lie in `into`.
    pub fn fold(&mut self, first: Operand, rest: impl Iterator<Item = (Operand, Side)>, into: Values) -> Built {
        let (mut rest, mut so_far, mut running) = (rest.peekable(), first, into);
        if rest.peek().is_none() {
            return self.deliver(first, into);
        }
        while let Some((operand, side)) = rest.next() {
            running = match rest.peek() {
                Some(_) => self.place(into.positions(), Form::Partial, Some(running))?,
                None => into,
            };
            self.combine(so_far, operand, side, running)?;
            so_far = Operand::Here(running);
        }
        Ok(())
    }
}
