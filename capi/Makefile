# Builds the shared and the static library, and installs them with the header and a pkg-config file.
# It needs GNU make.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
PROFILE ?= release

TARGET := $(or $(CARGO_TARGET_DIR),../target)/$(patsubst dev,debug,$(PROFILE))
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../Cargo.toml)

# Threads and fork handlers point into the library, so dlclose must leave it where it is.
ifeq ($(shell uname),Darwin)
  SHARED := libshmstat.0.dylib
  LINK := libshmstat.dylib
  LIBS := -liconv
  FLAGS := -dynamiclib -install_name $(LIBDIR)/$(SHARED) -Wl,-dead_strip,-exported_symbol,'_shmstat_*'
else
  SHARED := libshmstat.so.0
  LINK := libshmstat.so
  LIBS := -pthread -ldl -lm -Wl,-z,nodelete
  FLAGS := -shared -Wl,-soname,$(SHARED),--version-script,shmstat.map,--gc-sections,-z,defs,-S
endif
ifeq ($(shell uname),FreeBSD)
  LIBS += -lexecinfo
endif
# Naming each function is what takes it out of the archive.
WANTED := $(shell sed -n 's/^ *\(shmstat_.*\);/-u $(if $(filter %.dylib,$(LINK)),_)\1/p' shmstat.map)

.PHONY: all install header FORCE

all: $(TARGET)/$(SHARED)

$(TARGET)/libshmstat_capi.a: FORCE
	cargo build --quiet --locked --profile $(PROFILE) --package shmstat-capi

$(TARGET)/$(SHARED): $(TARGET)/libshmstat_capi.a shmstat.map
	@$(CC) $(FLAGS) $(WANTED) $(LDFLAGS) -o $@ $< $(LIBS)

# It builds nothing, so that `sudo make install` needs no cargo.
install:
	@test -f $(TARGET)/$(SHARED) || { echo "run make first" >&2; exit 1; }
	install -d $(DESTDIR)$(PREFIX)/include $(DESTDIR)$(LIBDIR)/pkgconfig $(DESTDIR)$(PREFIX)/share/lua/5.1
	install -m 644 include/shmstat.h $(DESTDIR)$(PREFIX)/include
	install -m 644 nginx/shmstat.lua $(DESTDIR)$(PREFIX)/share/lua/5.1
	install -m 644 $(TARGET)/libshmstat_capi.a $(DESTDIR)$(LIBDIR)/libshmstat.a
	install -m 755 $(TARGET)/$(SHARED) $(DESTDIR)$(LIBDIR)
	ln -sf $(SHARED) $(DESTDIR)$(LIBDIR)/$(LINK)
	sed -e 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@VERSION@|$(VERSION)|; s|@LIBS@|$(LIBS)|' \
	  shmstat.pc.in > $(DESTDIR)$(LIBDIR)/pkgconfig/shmstat.pc

header:
	WRITE_HEADER=1 cargo test --locked --package shmstat-capi --test header
