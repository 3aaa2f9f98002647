"""Ids, names, descriptions, manifests and refs are pure values. Nothing here touches a disk."""
