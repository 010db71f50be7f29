//! Search trees of regions, for the views that no tiling accounts for.
//!
//! Each is a treap ordered by shape and first element. A node bounds its whole subtree on every
//! axis, so a search skips column blocks and tiles that interleave with its target in memory.

use std::cmp::Ordering;

use super::entry::EntryId;
use crate::tensor::{Bounds, Region};

type NodeId = u32;
const NIL: NodeId = NodeId::MAX;

/// One tree, whose nodes lie in a [`Forest`].
#[derive(Clone, Copy)]
pub struct Tree(NodeId);

impl Tree {
    pub const EMPTY: Self = Self(NIL);

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == NIL
    }
}

type Key = (usize, usize, EntryId);

fn key(region: Region, entry: EntryId) -> Key {
    (region.layout_id(), region.span().start, entry)
}

struct Node {
    key: Key,
    priority: u32,
    children: [NodeId; 2],
    subtree: Bounds,
    own: Bounds,
}

/// The nodes of all of one stream's trees.
#[derive(Default)]
pub struct Forest {
    nodes: Vec<Node>,
    vacant: Vec<NodeId>,
    random: u64,
}

impl Forest {
    pub fn insert(&mut self, tree: &mut Tree, region: Region, entry: EntryId) {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let (own, priority) = (Bounds::of(region), (self.random >> 32) as u32);
        let node =
            Node { key: key(region, entry), priority, children: [NIL; 2], subtree: own, own };
        let id = self.vacant.pop().unwrap_or(self.nodes.len() as NodeId);
        match self.nodes.get_mut(id as usize) {
            Some(vacant) => *vacant = node,
            None => self.nodes.push(node),
        }
        tree.0 = self.attach(tree.0, id);
    }

    pub fn remove(&mut self, tree: &mut Tree, region: Region, entry: EntryId) {
        tree.0 = self.detach(tree.0, key(region, entry));
    }

    /// Appends the entries that overlap `query`.
    pub fn search(&self, Tree(root): Tree, query: &Bounds, found: &mut Vec<EntryId>) {
        let Some(node) = self.nodes.get(root as usize) else { return };
        if node.subtree.meets(query) {
            self.search(Tree(node.children[0]), query, found);
            if node.own.meets(query) {
                found.push(node.key.2);
            }
            self.search(Tree(node.children[1]), query, found);
        }
    }

    /// Some entry of the tree.
    pub fn any(&self, Tree(root): Tree) -> Option<EntryId> {
        self.nodes.get(root as usize).map(|node| node.key.2)
    }

    fn attach(&mut self, root: NodeId, id: NodeId) -> NodeId {
        let Node { key, priority, own, .. } = self.nodes[id as usize];
        match self.nodes.get_mut(root as usize) {
            Some(node) if node.priority >= priority => {
                node.subtree.include(&own);
                let side = usize::from(key > node.key);
                let child = node.children[side];
                self.nodes[root as usize].children[side] = self.attach(child, id);
                root
            }
            _ => {
                self.nodes[id as usize].children = self.split(root, key);
                self.rebound(id)
            }
        }
    }

    fn detach(&mut self, root: NodeId, key: Key) -> NodeId {
        let Some(&Node { key: here, children, .. }) = self.nodes.get(root as usize) else {
            return NIL;
        };
        if key.cmp(&here) == Ordering::Equal {
            self.vacant.push(root);
            return self.merge(children);
        }
        let side = usize::from(key > here);
        let child = self.detach(children[side], key);
        self.set_child(root, side, child)
    }

    /// The nodes below `key` and those above it.
    fn split(&mut self, root: NodeId, key: Key) -> [NodeId; 2] {
        let Some(node) = self.nodes.get(root as usize) else { return [NIL; 2] };
        let side = usize::from(key > node.key);
        let mut halves = self.split(node.children[side], key);
        halves[1 - side] = self.set_child(root, side, halves[1 - side]);
        halves
    }

    fn merge(&mut self, mut halves: [NodeId; 2]) -> NodeId {
        let [Some(low), Some(high)] = halves.map(|half| self.nodes.get(half as usize)) else {
            return halves[0].min(halves[1]);
        };
        let top = usize::from(high.priority > low.priority);
        let root = halves[top];
        halves[top] = self.nodes[root as usize].children[1 - top];
        let child = self.merge(halves);
        self.set_child(root, 1 - top, child)
    }

    fn set_child(&mut self, id: NodeId, side: usize, child: NodeId) -> NodeId {
        self.nodes[id as usize].children[side] = child;
        self.rebound(id)
    }

    fn rebound(&mut self, id: NodeId) -> NodeId {
        let Node { own: mut bounds, children, .. } = self.nodes[id as usize];
        for child in children.iter().filter_map(|&child| self.nodes.get(child as usize)) {
            bounds.include(&child.subtree);
        }
        self.nodes[id as usize].subtree = bounds;
        id
    }
}
