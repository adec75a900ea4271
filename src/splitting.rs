//! Makes communicators out of others.

use std::collections::HashSet;

use crate::error::Cause;
use crate::{Comm, Domain, Result};

impl Comm {
    /// The same ranks, with tags and an order of collective calls of their own, as a library or a thread needs.
    ///
    /// It counts as a collective call, but sends nothing.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let library = world.duplicate();
    /// let sending = library.isend(vec![1u8], library.rank(), 7)?;
    /// assert_eq!(world.try_probe(world.rank(), 7)?, None);
    /// assert_eq!(library.recv_vec::<u8>(library.rank(), 7)?.0, [1]);
    /// sending.wait()?;
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    #[doc(alias = "MPI_Comm_dup")]
    #[must_use]
    pub fn duplicate(&self) -> Self {
        Self::new(self.core().duplicate(self.core().new_context(), self.core().settings().clone()))
    }

    /// A [`duplicate`](Self::duplicate) that uses these algorithms, as do the communicators made from it.
    ///
    /// `choices` is written as `SELVEDGE_ALGORITHM` is, and applies over this communicator's. All ranks give the same.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// let tuned = job.world().with_algorithms("alltoall=bruck:4, reduce_scatter=ring")?;
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if `choices` cannot be parsed, or names an unknown collective, algorithm or setting.
    #[doc(alias = "MPI_Comm_dup_with_info")]
    pub fn with_algorithms(&self, choices: &str) -> Result<Self> {
        let (context, mut settings) = (self.core().new_context(), self.core().settings().clone());
        settings.apply(choices, None).map_err(|error| self.error("with_algorithms", Cause::invalid(error)))?;
        Ok(Self::new(self.core().duplicate(context, settings)))
    }

    /// The ranks that gave the same `color`, in the order of their keys and then of their ranks here.
    ///
    /// It is a collective call. A rank without a color gets `None`.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let row = world.split(Some(world.rank() / 4), world.rank())?.expect("it has a color");
    /// assert_eq!(row.rank(), world.rank() % 4);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// Only [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Comm_split")]
    pub fn split(&self, color: Option<usize>, key: usize) -> Result<Option<Self>> {
        let context = self.core().new_context();
        let own = [usize::from(color.is_some()), color.unwrap_or(0), key];
        let mut all = vec![[0; 3]; self.size()];
        self.allgather_as("split", &[own], &mut all)?;
        let mut ranks: Vec<_> =
            (0..self.size()).filter(|&rank| color.is_some() && all[rank][..2] == own[..2]).collect();
        ranks.sort_by_key(|&rank| all[rank][2]);
        Ok(self.core().subgroup(context, &ranks).map(Self::new))
    }

    /// The ranks on this rank's node, in their order here. It counts as a collective call, but sends nothing.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let node = world.split_by_node();
    /// assert_eq!((node.rank(), node.size()), (job.local_rank(), job.local_size()));
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    #[doc(alias("MPI_Comm_split_type", "MPI_COMM_TYPE_SHARED"))]
    #[must_use]
    pub fn split_by_node(&self) -> Self {
        self.split_by(Domain::Node)
    }

    /// The same for the ranks that share this rank's cache, NUMA node or package. A rank that is bound to several
    /// counts as on one of them.
    #[must_use]
    #[doc(alias = "MPI_Comm_split_type")]
    pub fn split_by(&self, domain: Domain) -> Self {
        self.permuted(self.core().new_context(), &Vec::from_iter(self.core().layout().sharing(domain, self.rank())))
    }

    /// The same ranks with new numbers, so that the heavy edges of a graph stay within nodes and their domains.
    ///
    /// Each rank gives the `edges` of the vertex with its number here: the other end, and a weight such as the bytes
    /// that travel. Whichever rank has that number in the new communicator should play that vertex. It is a collective
    /// call, which gathers the graph on every rank.
    ///
    /// # Errors
    /// `InvalidArgument` on all ranks if an edge leads to no rank, and the job goes on. Also
    /// [those of any collective](Comm#errors-of-collectives).
    pub fn reorder(&self, edges: &[(usize, u32)]) -> Result<Self> {
        let (context, mut counts) = (self.core().new_context(), vec![0; self.size()]);
        self.allgather_as("reorder", &[edges.len()], &mut counts)?;
        let own = Vec::from_iter(edges.iter().map(|&(to, weight)| [self.rank(), to, weight as usize]));
        let mut all = vec![[0; 3]; counts.iter().sum()];
        self.allgatherv(&own, &mut all, &counts)?;
        if let Some([from, to, _]) = all.iter().find(|edge| edge[1] >= self.size()) {
            let why = format_args!("rank {from} has an edge to {to}, but ranks go from 0 to {}", self.size() - 1);
            return Err(self.error("reorder", Cause::invalid(why)));
        }
        let graph = Vec::from_iter(all.into_iter().map(|[from, to, weight]| (from, to, weight as u32)));
        Ok(self.permuted(context, &self.core().layout().order_for_graph(&graph)))
    }

    /// The communicator of `ranks`, among which this one is.
    pub(crate) fn permuted(&self, context: u64, ranks: &[usize]) -> Self {
        Self::new(self.core().subgroup(context, ranks).expect("this rank is listed"))
    }

    /// The communicator whose rank `i` is `ranks[i]` here, or `None` on a rank that is not listed.
    ///
    /// It sends nothing, and only the listed ranks need call it, each with the same list.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let even = world.subset(&Vec::from_iter((0..world.size()).step_by(2)))?;
    /// assert_eq!(even.map(|even| even.rank()), (world.rank() % 2 == 0).then_some(world.rank() / 2));
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if a rank is listed twice, or is not in the communicator.
    #[doc(alias = "MPI_Comm_create_group")]
    pub fn subset(&self, ranks: &[usize]) -> Result<Option<Self>> {
        self.listed(ranks).map_err(|cause| self.error("subset", cause))
    }

    pub(crate) fn listed(&self, ranks: &[usize]) -> Result<Option<Self>, Cause> {
        let mut seen = HashSet::new();
        for &rank in ranks {
            if !seen.insert(self.member(rank)?) {
                return Err(Cause::invalid(format_args!("rank {rank} is listed twice; list each rank at most once")));
            }
        }
        let context = ranks.contains(&self.rank()).then(|| self.core().context_among(ranks));
        Ok(context.and_then(|context| self.core().subgroup(context, ranks)).map(Self::new))
    }

    /// The rank in the whole job of `rank` here, which is how errors name it. `None` if there is no such rank.
    #[doc(alias = "MPI_Group_translate_ranks")]
    pub fn job_rank(&self, rank: usize) -> Option<usize> {
        self.core().members().get(rank).map(|&member| member as usize)
    }
}
